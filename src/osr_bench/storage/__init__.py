"""The stored formats: job directories and the store. Imports neither torch nor pandas."""
