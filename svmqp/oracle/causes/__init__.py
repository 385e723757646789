"""Explain why another solver's answer differs from the optimum."""
