"""A validated problem: the rows, the machine and its terms; and an answer to it."""
