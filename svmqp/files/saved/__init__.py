"""Write and read saved solutions. docs/files.md specifies the formats."""
