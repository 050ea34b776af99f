"""Models in which students change."""
