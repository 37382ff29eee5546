# A Hugging Face vision model: DINOv2, ViT, ResNet, or the image side of CLIP or SigLIP.
_target_: mlx.encoders.image.hf_vision.HfVision
name: facebook/dinov2-small  # a name on the Hugging Face hub, or a folder
frozen: false  # keep the pretrained weights and encode each row once, which is much faster than fine-tuning
image_size: null  # the side that images are resized to, in pixels; null: what suits the images and the device, or if name is given its image processor's
augment: null  # [NAME,...], the random changes to training images; null: flip and crop, as far as they keep the labels
transform: null  # the dotted path of your own augmentation, a function from one PIL image to another
bands: null  # [N,...], the bands of a many-band image to use, counted from 1; null: all
start_scale: 1.0  # training starts at this share of image_size, and rises to the whole
train_blocks: null  # fine-tune only so many top blocks, or all; auto: the top ones, and all if there is time; null: auto, or all if name is given
lora: 0  # the rank of LoRA adapters, which then train instead of the weights; 0: none
checkpointing: false  # recompute activations in the backward pass, to save memory
pooling: auto  # own, mean or both; auto: own for a model with a text side, such as CLIP, and otherwise both
grid: null  # a head that reads patches gets at most this many a side; null: 8, or 16 with train_blocks
