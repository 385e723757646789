"""Any convex QP, on its standard form."""
