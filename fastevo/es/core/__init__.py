"""The optimiser, which hands out points and takes results. It never calls the objective."""
