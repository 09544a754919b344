"""What is kept on disk: runs, model replies and remembered values, in SQLite and Parquet."""
