"""Fitting each student's own parameters, a batch of students at a time."""
