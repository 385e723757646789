"""The engine for any convex QP in standard form: the problem, its solver and its check."""
