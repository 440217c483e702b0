"""Robots, cameras and simulators behind the interfaces in `rtcore.robot`."""
