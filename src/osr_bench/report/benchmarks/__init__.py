"""Tables of the standard benchmarks, with the published figures beside the results."""
