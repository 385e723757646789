"""Validated training data, and the function f that is fitted to it. Nothing here has a loss."""
