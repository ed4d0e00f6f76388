"""The methods, one a file, and the parts that they share. Every file here is imported."""
