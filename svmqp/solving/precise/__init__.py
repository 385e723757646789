"""The precise finish: more digits, for an answer that float64 cannot verify."""
