"""From a table's cells to numbers, categories and labels, whatever format the table came in."""
