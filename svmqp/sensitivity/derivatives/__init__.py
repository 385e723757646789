"""How the optimum moves with the parameters and the data."""
