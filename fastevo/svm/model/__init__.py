"""Fitted kernel models: decision values, votes and probabilities."""
