# @package _global_
defaults:
  - override /data: goemotions
  - override /encoder: transformer

encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
trainer:
  epochs: 2
