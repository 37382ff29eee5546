# A Hugging Face vision model: DINOv2, ViT, ResNet, or the image side of CLIP or SigLIP.
_target_: mlx.encoders.hf_vision.HfVision
name: facebook/dinov2-small  # a hub name or a folder
frozen: false
image_size: null  # null: the size that its image processor states
augment: [flip, crop]  # any of flip, crop, rotate, colour, randaugment, mixup, cutmix
transform: null  # the dotted path of your own augmentation, from a PIL image to another
bands: null  # [N,...] of a many-band image, counted from 1; null: all
start_scale: 1.0  # training starts at this share of image_size, and rises to the whole
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
pooling: both  # own (for most models the class token), mean (of the patches), or both
grid: 8  # patches are averaged down to at most this many a side
