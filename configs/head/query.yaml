# ML-Decoder: label queries attend over image or text tokens.
_target_: mlx.heads.query.Query
queries: 100  # at most; further labels share them
hidden: 128
attention_heads: 4
