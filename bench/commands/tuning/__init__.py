"""Tuning: the same number of trials for every method, on validation classes only."""
