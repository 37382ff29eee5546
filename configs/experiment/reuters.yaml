# @package _global_
defaults:
  - override /data: reuters21578
  - override /encoder: tfidf
