"""The parts of a search under constraints."""
