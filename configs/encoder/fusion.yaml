# Several inputs, each through its own encoder: text_encoder=, image_encoder= and feature_encoder= choose those.
_target_: mlx.encoders.fusion.Fusion
drop_inputs: 0.1  # how often training hides one input of a row
joint_units: 256  # units of a layer over all the inputs, which lets them interact; 0: none
joint_dropout: 0.3  # the share of those units that is dropped in training
