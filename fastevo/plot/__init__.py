"""Pictures of fits, searches and runs. They need the `plot` extra."""
