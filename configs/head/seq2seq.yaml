# An autoregressive label decoder; decision=native gives its own sets.
_target_: mlx.heads.seq2seq.Seq2Seq
hidden: 64  # the width of the decoder's state
order: frequency  # frequency emits labels from frequent to rare; free trains on any order
global_embedding: false  # use SGM's global embedding of the last label
beams: 5  # the width of the beam search; 1: greedy
scores: decoder  # where a label's score comes from; sigmoid is faster, since it needs no search
learns_given: true  # also train the decoder to start from a row's given labels
