"""One module a command. Each turns the settings into a call of the library, and prints the result."""
