# The run's own encoder, head and loss, trained by gradient descent for each fold.
_target_: mlx.members.neural.NeuralMember
