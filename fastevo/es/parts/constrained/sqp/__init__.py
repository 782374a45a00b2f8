"""The constrained descent: sequential quadratic programming on finite differences."""
