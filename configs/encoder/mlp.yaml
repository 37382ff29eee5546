# A shallow network over features, categories and missing values.
_target_: mlx.encoders.tabular.Mlp
hidden: 256
linear: 0  # units without an activation, beside the hidden ones
dropout: 0.5
input_dropout: 0.2
scaling: auto  # auto, standard, quantile, unit (rows of length 1) or none
