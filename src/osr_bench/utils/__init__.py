"""Helpers that are independent of open-set recognition."""
