# GLOCAL: low-rank labels with global and local label manifolds.
_target_: mlx.heads.glocal.Glocal
rank: 512  # the number of latent labels, at most that of the labels
groups: 3  # the number of groups of rows, each with label correlations of its own
objective: logistic  # how the known cells are fitted; squared is the paper's way
laplacian: graph  # graph fits the label correlations to the observed labels; paper learns them from the penalty alone
coupling: 4.0  # with learns_given=false, how tightly a row's latent labels are tied to its input
global_weight: 0.003  # the weight of the label correlations that all rows share
local_weight: 0.003  # the weight of the label correlations of a row's own group
ridge: 0.0  # the weight of the L2 penalty
bias: true  # give each label a bias, which the paper does not
learns_given: true  # learn how given labels move the latent ones; false solves for them, as the paper does
