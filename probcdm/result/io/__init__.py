"""A fit as a file, and as ArviZ and pgmpy take it."""
