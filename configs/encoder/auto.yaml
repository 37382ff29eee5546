# Chosen from the data: mlp for features, timm for images, tfidf for text.
# With encoder.name, it is transformer for text, and for images timm or hf_vision, whichever the model is for.
_target_: null
