"""Sums latent states out of tables of log-probabilities. It knows no model."""
