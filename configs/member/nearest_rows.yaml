# The labels of the most similar training rows, for embeddings and any number of labels.
_target_: mlx.members.nearest_rows.NearestRowsMember
rows: 50  # the number of training rows that vote
sharpness: 10.0  # a row's vote is weighted by the exponential of this times its cosine
