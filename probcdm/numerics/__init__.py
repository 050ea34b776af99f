"""Optimisers and constraints that know nothing of cognitive diagnosis."""
