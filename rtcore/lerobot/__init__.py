"""LeRobot datasets, without LeRobot: episodes go out as one, and a policy is tried on one."""
