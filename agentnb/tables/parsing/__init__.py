"""The steps of `read_table`: a file to a grid of text, the table within the grid, and each column's type."""
