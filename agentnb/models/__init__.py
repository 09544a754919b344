"""Model calls: which model, how it is reached, what it costs, and how its replies are read."""
