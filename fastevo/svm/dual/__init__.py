"""The solver of the kernel SVMs' dual quadratic programs."""
