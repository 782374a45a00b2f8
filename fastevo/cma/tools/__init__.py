"""What pycma's programs put around their objective."""
