# A frozen sentence encoder beside TF-IDF. The self_taught member learns from both.
_target_: mlx.encoders.text.paired.Paired
name: sentence-transformers/all-MiniLM-L6-v2  # a name on huggingface.co, or a folder
max_length: null  # the tokens of a text that the sentence encoder reads; null: 128
max_features: 30000  # the most words to keep, and the most runs of characters
