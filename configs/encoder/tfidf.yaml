# TF-IDF of a text in any script, into a shallow network. Needs no download.
_target_: mlx.encoders.tfidf.Tfidf
ngrams: 1  # 2 adds pairs of words
max_features: 30000
hidden: 96
linear: 32  # units without an activation, beside the hidden ones
dropout: 0.5
input_dropout: 0.2
skip_path: true  # on sparse inputs, blend in the linear member, an SVM
