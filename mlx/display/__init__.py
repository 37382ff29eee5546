"""What the commands and the Python functions print, in a terminal or in a notebook."""
