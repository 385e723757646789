"""How the optimum moves with the problem."""
