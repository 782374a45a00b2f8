"""Kernel functions, and their values between rows of data."""
