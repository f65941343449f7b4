"""From overrides to validated jobs. Imports neither torch nor pandas, so that errors appear at once."""
