"""Chains of states over time."""
