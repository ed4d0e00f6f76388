"""From a suite to cells, records and reports."""
