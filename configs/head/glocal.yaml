# GLOCAL: low-rank labels with global and local label manifolds.
_target_: mlx.heads.glocal.Glocal
rank: 64
groups: 3
objective: logistic  # or squared (the paper's)
laplacian: graph  # or paper
coupling: 4.0  # how tightly a row's latent labels are tied to its input
global_weight: 0.003
local_weight: 0.003
ridge: 0.0
bias: true
