"""How the optimum moves with the problem: derivatives, the path in C, leave-one-out, tuning."""
