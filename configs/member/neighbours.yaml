# The labels of the nearest training rows. The saved model holds those rows' vectors and labels.
_target_: mlx.members.neighbours.NeighbourMember
ramps: 8  # the pieces that each column of a dense table is cut into, so that distances go by ranks; 0: none
inputs: null  # with several inputs, the names of those to use; null: all
