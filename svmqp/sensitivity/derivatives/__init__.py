"""How an optimum moves with a parameter, the weights or the data."""
