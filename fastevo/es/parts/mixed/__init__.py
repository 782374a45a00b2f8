"""Parts for declared variables, and the Gaussian-process search of expensive objectives that are mixed or noisy."""
