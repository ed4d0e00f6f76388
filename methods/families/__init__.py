"""Base classes for methods of one kind."""
