# A small convolutional network, trained from scratch. Needs no download.
_target_: mlx.encoders.cnn.Cnn
channels: 16
image_size: 32
augment: [crop]  # any of flip, crop, rotate, colour, randaugment, mixup, cutmix
transform: null  # the dotted path of your own augmentation, from a PIL image to another
bands: null  # [N,...] of a many-band image, counted from 1; null: all
