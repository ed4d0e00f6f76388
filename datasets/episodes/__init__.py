"""From a bank to episodes."""
