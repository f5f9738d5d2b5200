"""The driver loop, the step, optimisers and checkpoints."""
