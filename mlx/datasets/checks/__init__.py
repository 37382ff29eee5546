"""What is checked in the data before training: leaks, columns that give the labels away, and blanks."""
