"""Finding, downloading, decoding and caching files."""
