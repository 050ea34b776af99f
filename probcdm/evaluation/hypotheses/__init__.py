"""Tests of nested models, simpler rules and fair items."""
