# Chosen from the data: mlp for features, timm for images, tfidf for text (transformer if encoder.name is given).
_target_: null
