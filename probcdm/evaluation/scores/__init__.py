"""How well a fit predicts and classifies."""
