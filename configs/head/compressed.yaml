# Compressed sensing: labels are recovered from a short random code.
_target_: mlx.heads.compressed.Compressed
code: null  # null: 3 log2(labels + 1)
