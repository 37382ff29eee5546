# Trains the members that suit the data, the hardware and trainer.minutes, and blends them.
_target_: mlx.training.presets.Best
text_model: null  # the pretrained text model, as a name on the hub or a folder; null: by the language and the time
image_model: null  # the pretrained image model; null: by the time
