# Any timm image model.
_target_: mlx.encoders.timm.Timm
name: resnet18.a1_in1k  # a timm name, a hub repository or a folder
pretrained: true
frozen: false
image_size: null  # null: the size that the weights were trained at
augment: [flip, crop]  # any of flip, crop, rotate
