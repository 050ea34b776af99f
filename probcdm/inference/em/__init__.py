"""Engines that work on counts."""
