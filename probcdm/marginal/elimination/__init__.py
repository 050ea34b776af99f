"""Sums a network's attributes out one at a time, and lists no pattern."""
