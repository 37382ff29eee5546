# An encoder and a head for each fold, trained by gradient descent. Every run has it.
_target_: mlx.members.neural.NeuralMember
