"""Readers of the files and directories that hold labeled samples."""
