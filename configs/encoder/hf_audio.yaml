# A Hugging Face audio model: wav2vec 2.0, HuBERT, WavLM, or Whisper's encoder.
_target_: mlx.encoders.series.hf_audio.HfAudio
name: openai/whisper-tiny  # a name on the Hugging Face hub, or a folder
frozen: false  # keep the pretrained weights and encode each row once, which is much faster than fine-tuning
tokens: 32  # a clip's frames are averaged down to this many
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
