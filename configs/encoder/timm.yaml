# Any timm image model.
_target_: mlx.encoders.image.timm.Timm
name: resnet18.a1_in1k  # a timm name, a name on the Hugging Face hub, or a folder
pretrained: true  # start from the published weights; false: from random ones
frozen: false  # keep the pretrained weights and encode each row once, which is much faster than fine-tuning
image_size: null  # the side that images are resized to, in pixels; null: what the weights were trained at
augment: null  # [NAME,...], the random changes to training images; null: flip and crop, as far as they keep the labels
transform: null  # the dotted path of your own augmentation, a function from one PIL image to another
bands: null  # [N,...], the bands of a many-band image to use, counted from 1; null: all
start_scale: 1.0  # training starts at this share of image_size, and rises to the whole
train_blocks: null  # fine-tune only so many top blocks; auto: the top ones, and all if there is time; null: all
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
