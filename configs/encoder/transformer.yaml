# Any Hugging Face text encoder.
_target_: mlx.encoders.transformer.Transformer
name: sentence-transformers/all-MiniLM-L6-v2  # a hub name or a folder
frozen: false
max_length: null  # null: 256 tokens, or the model's limit if that is less
pooling: mean  # mean or first
train_embeddings: false  # also fine-tune the token embeddings
