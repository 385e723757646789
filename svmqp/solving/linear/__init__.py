"""The linear algebra, for w as weights on features or as coefficients on rows."""
