"""What is shown live in a notebook. Widgets only listen to a run, and call its public methods."""
