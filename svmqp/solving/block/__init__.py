"""Solve terms whose Gram matrix is in memory, in compiled steps. Import it late: it needs Numba."""
