"""`fit`: from a few labelled examples of each class to a classifier in one file."""
