"""The commands other than `run`, `report`, `compare` and `verify`."""
