"""The only code that calls the objective."""
