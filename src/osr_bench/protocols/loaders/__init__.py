"""One `load_protocol` function for each kind of data set."""
