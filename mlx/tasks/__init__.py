"""One module for each command. Each has a function of the command's name, which `mlx` exports."""
