"""An optimiser as plain, versioned values, and those as a file."""
