"""The linear solver: problems whose model is a weight vector, solved to a certified duality gap."""
