"""Training samples and rollouts of one conversation."""
