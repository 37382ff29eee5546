# Kernel ridge regression. The saved model holds random features, or means of similar rows.
_target_: mlx.members.similarity.kernel.KernelMember
ramps: 8  # the pieces that each column of a dense table is cut into, so that distances go by ranks; 0: none
exact_rows: 6000  # past this many rows, the kernel is approximated on means of a sample of them
inputs: null  # with several inputs, the names of those to use; null: all
centre_rows: 3  # the rows in each mean; with 1, the saved model holds the training rows themselves
