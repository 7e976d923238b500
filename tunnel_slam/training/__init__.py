"""Training of the learned registrar."""
