"""Sources of pictures, behind `rtcore.robot.Cameras`."""
