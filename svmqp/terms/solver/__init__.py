"""Find the optimum of a machine's terms. `refinement` chooses among the methods."""
