"""What models build Pyro programs from, and what engines read from their traces. It knows no model."""
