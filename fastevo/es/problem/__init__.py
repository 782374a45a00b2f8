"""What is searched: the variables and the constraints."""
