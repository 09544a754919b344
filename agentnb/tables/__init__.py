"""Reading and writing files, and SQL."""
