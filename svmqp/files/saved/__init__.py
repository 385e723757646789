"""Write and read saved solutions. docs/reference/saved.md specifies the formats."""
