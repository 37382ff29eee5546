# bce, for a head that takes a loss.
_target_: null
