"""Members that score a row by what it is similar to: other rows, or the labels' names."""
