# Any Hugging Face text encoder.
_target_: mlx.encoders.text.transformer.Transformer
name: sentence-transformers/all-MiniLM-L6-v2  # a name on the Hugging Face hub, or a folder
frozen: false  # keep the pretrained weights and encode each row once, which is much faster than fine-tuning
max_length: null  # texts are cut after this many tokens; null: 256, or what the model states if that is less
pooling: auto  # how tokens become one vector; auto: the model's own way, else last for a decoder and mean for the rest
train_embeddings: false  # also fine-tune the token embeddings
prompt: null  # a text that goes before every input; null: a sentence-transformers model's own
train_blocks: null  # fine-tune only so many top blocks, or all; auto: the top ones, and all if there is time; null: auto, or all if name is given
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
windows: null  # encode up to this many overlapping windows, of 128 tokens or max_length; null: 32 if texts are long and max_length is not given, else 1
