"""Tables of a report, and their file formats."""
