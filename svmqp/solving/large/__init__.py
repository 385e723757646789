"""Many rows: work on those near the margin."""
