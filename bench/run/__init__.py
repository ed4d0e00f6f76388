"""A whole grid: planning its cells, and running them in worker processes."""
