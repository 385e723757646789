"""Cross-validation over a grid of parameters. Start at `search`."""
