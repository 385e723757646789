"""Find the optimum of a standard form, or a certificate that it has none."""
