"""A simulated bench of one YAM arm or two, which speaks CAN."""
