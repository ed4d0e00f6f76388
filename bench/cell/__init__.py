"""One cell of a grid, from a new model to its scores."""
