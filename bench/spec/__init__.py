"""What to run: suites, their settings, and the names of tasks."""
