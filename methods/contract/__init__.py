"""What a method must provide, and how the harness finds it."""
