"""A test that is sat on two or more occasions."""
