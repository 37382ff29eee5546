# Any Hugging Face text encoder.
_target_: mlx.encoders.transformer.Transformer
name: sentence-transformers/all-MiniLM-L6-v2  # a hub name or a folder
frozen: false
max_length: null  # null: 256 tokens, or the model's limit if that is less
pooling: auto  # mean, first, last or max; auto: the model's own, else last for a decoder and mean for the rest
train_embeddings: false  # also fine-tune the token embeddings
prompt: null  # goes before every text; null: a sentence-transformers model's own
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
