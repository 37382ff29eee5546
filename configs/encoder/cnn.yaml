# A small convolutional network, trained from scratch. Needs no download.
_target_: mlx.encoders.cnn.Cnn
channels: 16
image_size: 32
augment: [crop]  # any of flip, crop, rotate
