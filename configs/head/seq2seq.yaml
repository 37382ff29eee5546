# An autoregressive label decoder; decision=native gives its own sets.
_target_: mlx.heads.seq2seq.Seq2Seq
hidden: 64
order: frequency  # or free
global_embedding: false
beams: 5  # 1: greedy
scores: decoder  # sigmoid or decoder
