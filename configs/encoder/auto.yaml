# Chosen from the data: mlp for features, timm for images, tfidf for text, resnet1d for series.
# With encoder.name, it is transformer for text, hf_audio for series, and for images timm or hf_vision, whichever the model is for.
_target_: null
