"""HierCDF and its baselines: each student has continuous parameters."""
