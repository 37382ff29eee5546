# Compressed sensing: labels are recovered from a short random code.
_target_: mlx.heads.compressed.Compressed
code: null  # the length of the code; null: 3 log2(labels + 1)
