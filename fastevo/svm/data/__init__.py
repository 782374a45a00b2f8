"""Passes over dense and sparse rows."""
