"""Pretrained encoders of texts. TF-IDF is in `mlx.encoders.tfidf`."""
