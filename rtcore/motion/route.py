"""The route of start and home moves: the rest pose, `robot.waypoints`, and the start pose."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcore.arrays import Floats
from rtcore.config import RobotConfig
from rtcore.robot import Joint

ON_ROUTE_RAD = 0.1  # joints brake independently, so a stop ends beside the route
TIE_RAD = 0.02
# An arm off the route rejoins it at the start pose, unless the rest pose is nearer, or a segment
# is this much nearer.
REJOIN_DISTANCE_RATIO = 0.5


class Leg(NamedTuple):
    """A straight move, which follows a segment of the route or joins it."""

    poses: Floats  # [2, joints]
    segment: int
    is_lift: bool = False  # it raises a low hand, before the arm joins `segment`


class Route:
    """Segment `i` leads from `poses[i]` to `poses[i + 1]`. The one past the last is the workspace.

    An arm is located by its latest leg while it is on that. Otherwise, as after hand guiding or
    in a new process, it is located by its distance from each segment.
    """

    def __init__(self, config: RobotConfig, joints: Sequence[Joint]) -> None:
        rest_pose = [joint.rest for joint in joints]
        self.poses: Floats = np.array([rest_pose, *config.waypoints, config.start_pose], float)
        self.latest_legs: dict[str, Leg] = {}
        self._joints = joints

    def contains(self, arm: str, pose: Floats) -> bool:
        distance = self._compute_distances(self.poses, pose, arm).min()
        leg = self._find_leg(arm, pose)
        return bool(distance < ON_ROUTE_RAD or (leg and not leg.is_lift))

    def find_segment(self, arm: str, pose: Floats, is_homeward: bool) -> int:
        """Return the segment along which `arm` continues from `pose`."""
        if leg := self._find_leg(arm, pose):
            return leg.segment
        distances = self._compute_distances(self.poses, pose, arm)
        offsets = (pose - self.poses[[0, -1]])[:, self._get_mask(arm)]
        rest_distance, start_distance = np.linalg.norm(offsets, axis=1)
        is_on_route = distances.min() < ON_ROUTE_RAD
        rejoin_distance = min(distances.min() / REJOIN_DISTANCE_RATIO, rest_distance)
        if not is_on_route and start_distance < rejoin_distance:
            return len(distances)
        # Where segments meet or overlap for one arm, the other arms decide.
        (segments,) = np.nonzero(distances < distances.min() + TIE_RAD)
        distances = self._compute_distances(self.poses, pose)[segments]
        segments = segments[distances < distances.min() + TIE_RAD]
        # At a corner, an arm on the route goes on, and one beside it goes to the corner.
        return int(segments[0 if is_homeward == is_on_route else -1])

    def _find_leg(self, arm: str, pose: Floats) -> Leg | None:
        leg = self.latest_legs.get(arm)
        is_on_leg = leg and self._compute_distances(leg.poses, pose, arm)[0] < ON_ROUTE_RAD
        return leg if is_on_leg else None

    def _compute_distances(self, poses: Floats, pose: Floats, arm: str | None = None) -> Floats:
        """Return the distance in joint space to each segment of `poses`, for `arm` or for all."""
        mask = self._get_mask(arm)
        offsets, directions = (pose - poses[:-1])[:, mask], np.diff(poses, axis=0)[:, mask]
        squared_lengths = np.maximum(np.vecdot(directions, directions), 1e-12)
        fractions = np.clip(np.vecdot(offsets, directions) / squared_lengths, 0, 1)
        distances: Floats = np.linalg.norm(offsets - fractions[:, None] * directions, axis=1)
        return distances

    def _get_mask(self, arm: str | None) -> list[bool]:
        return [arm in (joint.arm, None) and not joint.is_gripper for joint in self._joints]
