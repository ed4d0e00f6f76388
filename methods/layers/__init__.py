"""Encoders, memories and tensor operations that methods are built from."""
