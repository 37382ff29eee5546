# A small convolutional network, trained from scratch. Needs no download.
_target_: mlx.encoders.image.cnn.Cnn
channels: 16  # the number of filters in the first convolution
image_size: 32  # the side that images are resized to, in pixels
augment: null  # [NAME,...], the random changes to training images; null: flip and crop, as far as they keep the labels
transform: null  # the dotted path of your own augmentation, a function from one PIL image to another
bands: null  # [N,...], the bands of a many-band image to use, counted from 1; null: all
