# The TF-IDF terms that a text shares with each label's name and description, for any number of labels.
_target_: mlx.members.similarity.name_terms.NameTermsMember
