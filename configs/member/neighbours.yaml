# The labels of the nearest groups of training rows. The saved model holds each group's mean vector and labels.
_target_: mlx.members.similarity.neighbours.NeighbourMember
ramps: 8  # the pieces that each column of a dense table is cut into, so that distances go by ranks; 0: none
inputs: null  # with several inputs, the names of those to use; null: all
centre_rows: 3  # the rows in each mean; with 1, the saved model holds the training rows themselves
