# Token embeddings and learned trigrams, without a transformer. It is the default student for texts.
_target_: mlx.encoders.text.static.Static
name: sentence-transformers/all-MiniLM-L6-v2  # the model that gives the tokenizer and the first embeddings; null: none
dimensions: 104  # of a token's embedding
hidden: 256  # the units of the hidden layer
trigrams: 256  # the filters that look at three tokens in a row
max_length: 256  # the tokens that are kept of a text
max_words: 30000  # without a name, the most words and pieces in the vocabulary
dropout: 0.1  # the share of the output that training drops
