# The labels of the most similar centres of training rows, for embeddings and any number of labels.
_target_: mlx.members.similarity.nearest_rows.NearestRowsMember
rows: 50  # the number of centres that vote
sharpness: 10.0  # a centre's vote is weighted by the exponential of this times its cosine
centre_rows: 3  # a centre is the mean of so many similar rows; with 1, the model holds the rows themselves
