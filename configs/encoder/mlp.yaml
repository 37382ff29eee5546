# A shallow network over features, categories and missing values.
_target_: mlx.encoders.tabular.Mlp
hidden: 256
linear: 64  # units without an activation, beside the hidden ones
dropout: 0.5
input_dropout: null
scaling: auto  # auto (quantiles if dense, rows of length 1 if sparse), standard or none
skip_path: true  # on sparse inputs, blend in the linear member, an SVM
