"""What a run keeps on disk: records, failures and weights."""
