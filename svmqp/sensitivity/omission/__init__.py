"""Leave-one-out: the fit without each row, reached from the fit with all of them."""
