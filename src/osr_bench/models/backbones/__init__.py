"""One function for each family of backbones."""
