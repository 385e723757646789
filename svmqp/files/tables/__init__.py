"""Read data from CSV, other delimited text, and ARFF files."""
