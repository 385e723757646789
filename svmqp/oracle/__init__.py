"""Judge answers, ours and other solvers'."""
