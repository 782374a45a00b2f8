"""The interfaces of the two original programs, as adapters over the engines."""
