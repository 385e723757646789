"""The engine for machines that state their dual as terms: the problem, its solver and its check."""
