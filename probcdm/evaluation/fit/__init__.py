"""Whether the model describes the answers."""
