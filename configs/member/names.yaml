# The similarity of a text to each label's name. It needs no labelled rows.
_target_: mlx.members.similarity.names.NameMember
inputs: null  # with several inputs, the names of those to use; null: all
