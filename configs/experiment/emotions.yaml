# @package _global_
defaults:
  - override /data: emotions
