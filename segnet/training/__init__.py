"""The loop, the step, the objective, optimisers and checkpoints."""
