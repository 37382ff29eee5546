# A whole earlier model, as format 2 stored it for keep_labels=true. It is only read, and cannot be named in members=.
_target_: mlx.model.migrations.kept.KeptMember
