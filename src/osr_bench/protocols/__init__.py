"""Protocols: the role of each class (known, negative or unknown), and the samples of each split."""
