# @package _global_
defaults:
  - override /data: ucmerced
  - override /encoder: timm

encoder:
  name: resnet18.a1_in1k
  image_size: 128
  augment: [flip, crop, rotate]  # An aerial picture's orientation means nothing.
