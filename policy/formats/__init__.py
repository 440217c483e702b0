"""The ways in which Pi05 checkpoints are published."""
