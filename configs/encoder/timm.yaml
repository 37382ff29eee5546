# Any timm image model.
_target_: mlx.encoders.timm.Timm
name: resnet18.a1_in1k  # a timm name, a hub repository or a folder
pretrained: true
frozen: false
image_size: null  # null: the size that the weights were trained at
augment: [flip, crop]  # any of flip, crop, rotate, colour, randaugment, mixup, cutmix
transform: null  # the dotted path of your own augmentation, from a PIL image to another
bands: null  # [N,...] of a many-band image, counted from 1; null: all
start_scale: 1.0  # training starts at this share of image_size, and rises to the whole
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
