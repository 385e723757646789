"""Find an answer: a QP solver on the declared problem, then Newton refinement."""
