"""The files that outlive a process: models and checkpoints."""
