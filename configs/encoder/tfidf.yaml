# TF-IDF of a text in any script, into a shallow network. Needs no download.
_target_: mlx.encoders.tfidf.Tfidf
ngrams: 1  # 1 counts words, and 2 adds pairs of words
max_features: 30000  # the most terms to keep, commonest first
hidden: 96  # the number of units with a ReLU
linear: 32  # the number of units without an activation, beside the hidden ones
dropout: 0.5  # the share of units that is dropped in training
input_dropout: 0.2  # the share of terms that is dropped in training
skip_path: true  # blend in the linear member, an SVM
characters: false  # also count runs of 3 to 5 characters within words, which survive typos and endings
unit_length: true  # scale each text's vector to length 1
