"""Engines that follow the gradient of the traced program."""
