# Any torchvision classification model.
_target_: mlx.encoders.torchvision.Torchvision
name: resnet18  # an architecture, or a weights file named after one, or its folder
pretrained: true
frozen: false
image_size: null  # null: the size that the weights were trained at
augment: [flip, crop]  # any of flip, crop, rotate
