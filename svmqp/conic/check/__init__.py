"""Decide whether a point of a standard form is optimal. Nothing here imports a solver."""
