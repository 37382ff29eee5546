# ML-Decoder: label queries attend over image or text tokens.
_target_: mlx.heads.query.Query
queries: 100  # the most queries; further labels share them
hidden: 128  # the width of the attention layer
attention_heads: 4  # the number of attention heads
