"""How attribute patterns are distributed in the population."""
