# A shallow network over features, categories and missing values.
_target_: mlx.encoders.tabular.Mlp
hidden: 256  # the number of units with a ReLU
linear: 64  # the number of units without an activation, beside the hidden ones
dropout: 0.5  # the share of units that is dropped in training
input_dropout: null  # the share of features that is dropped in training; null: 0.2 if sparse, and up to 0.4 if dense
scaling: auto  # auto maps dense columns to a normal distribution and sparse rows to length 1; standard takes z-scores
skip_path: true  # blend in the linear member, an SVM, if the inputs are sparse
