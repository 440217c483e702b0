"""The robot's side of an inference strategy. `composition.Strategy` puts the parts together."""
