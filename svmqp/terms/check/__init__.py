"""Decide whether a point is optimal, from the data alone. Nothing here imports a solver."""
