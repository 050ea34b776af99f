"""Whether the Q-matrix and the hierarchy are right."""
