"""What the options of an `llm` node add to its request, and make of the reply."""
