# An earlier model, whole, for the labels that keep_labels=true carries over. It cannot be named in members=.
_target_: mlx.model.migrations.kept.KeptMember
