"""Finding documents and reading their text: a reader for each kind of file, run in a process of its own."""
