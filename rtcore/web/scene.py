"""The arms in 3D, with the path that each hand has taken and the one that is planned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from rtcore.arrays import Floats
from rtcore.figure import Figure, Figures, Rod
from rtcore.recording.trace import Trace, rows_between
from rtcore.web.moment import Moment

LIGHT, DARK, TABLE = (214, 218, 226), (58, 64, 78), (205, 210, 219)
PATHS = {"achieved": (13, 148, 136), "planned": (37, 99, 235), "again": (192, 38, 211)}
TRAIL_S, TRAIL_STRIDE = 4.0, 3
SPACING_M = 0.5  # between arms whose bases are not configured


class Scene:
    def __init__(self, server: viser.ViserServer, figures: Mapping[str, Figures]) -> None:
        """`figures` are by the name of the driver."""
        self._server, self._figures = server, figures
        self._built: object = None
        self._arms: list[Arm] = []
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.scene.configure_default_lights(cast_shadow=False)
        server.initial_camera.position = 1.15, -0.75, 0.8
        server.initial_camera.look_at = 0.16, 0, 0.2
        server.initial_camera.fov = 0.56

    def show(self, moment: Moment) -> bool:
        """Whether this robot can be drawn."""
        trace = moment.trace
        if not trace or not (figures := self._figures.get(trace.config["robot"]["driver"])):
            return False
        robot, workspace = layout = trace.config["robot"], trace.config.get("workspace")
        if layout != self._built:
            self._build(figures(robot), workspace)
            self._built = layout
        past = rows_between(trace.ticks, -np.inf, moment.time_s)
        pose = past["measured"][-1] if len(past) else np.zeros(len(trace.joints))
        trail = rows_between(past, moment.time_s - TRAIL_S, np.inf)["measured"][::-TRAIL_STRIDE]
        paths = {"achieved": trail} | _ahead(trace, moment)
        columns = np.split(np.arange(len(trace.joints)), len(self._arms))
        with self._server.atomic():
            for arm, own in zip(self._arms, columns, strict=True):
                arm.show(pose[own], {name: poses[:, own] for name, poses in paths.items()})
        return True

    def _build(self, figures: dict[str, Figure], workspace: dict[str, Any] | None) -> None:
        scene = self._server.scene
        scene.add_frame("/cell", show_axes=False).remove()
        height = workspace["table_height"] if workspace else 0
        scene.add_grid(
            "/cell/table", 1.0, 1.2, cell_size=0.1, section_size=10, cell_color=TABLE,
            section_color=TABLE, position=(0.3, 0, height),
        )  # fmt: skip
        for number, box in enumerate(workspace["keep_out"] if workspace else ()):
            size, centre = np.subtract(box["upper"], box["lower"]), np.mean([*box.values()], 0)
            name = f"/cell/keep_out{number}"
            scene.add_box(name, (220, 38, 38), size, opacity=0.15, position=centre)
        self._arms = []
        for number, (arm, figure) in enumerate(figures.items()):
            apart = SPACING_M * ((len(figures) - 1) / 2 - number)
            *place, yaw = workspace["bases"][arm] if workspace else (0, apart, 0, 0)
            root = f"/cell/arm{number}"
            scene.add_frame(root, False, position=np.array(place), wxyz=_turn((0, 0, yaw)))
            self._arms.append(Arm(scene, root, figure))


class Arm:
    """A figure in the scene, with its hand's paths."""

    def __init__(self, scene: viser.SceneApi, root: str, figure: Figure) -> None:
        self._figure, self.frames = figure, []
        for part in figure.parts:
            self.frames.append(scene.add_frame(f"{root}/{part.path}", False, position=part.origin))
            for index, rod in enumerate(part.rods):
                _add_rod(scene, f"{root}/{part.path}/rod{index}", rod)
        self._lines = {
            name: scene.add_line_segments(
                f"{root}/{name}", np.zeros((1, 2, 3)), colour, thickness=0.004, visible=False
            )
            for name, colour in PATHS.items()
        }

    def show(self, pose: Floats, paths: dict[str, Floats]) -> None:
        for part, frame in zip(self._figure.parts, self.frames, strict=True):
            if part.joint is None or not np.isfinite(position := pose[part.joint]):
                continue
            if part.travel:
                frame.position = part.origin + position * part.travel * np.array(part.axis)
            else:
                frame.wxyz = _turn(position * np.array(part.axis))
        for name, line in self._lines.items():
            line.visible = len(paths.get(name, ())) > 1
            if line.visible:
                points = self._figure.grasp_points(np.ascontiguousarray(paths[name]))
                line.points = np.stack([points[:-1], points[1:]], 1).astype(np.float32)


def _add_rod(scene: viser.SceneApi, name: str, rod: Rod) -> None:
    along = np.subtract(rod.end, rod.start)
    turn, _ = Rotation.align_vectors(along, [0, 0, 1])
    scene.add_cylinder(
        name, rod.radius, float(np.linalg.norm(along)), DARK if rod.dark else LIGHT,
        wxyz=_turn(turn.as_rotvec()), position=rod.start + along / 2,
    )  # fmt: skip


def _ahead(trace: Trace, moment: Moment) -> dict[str, Floats]:
    """What is left of the chunk that is playing."""
    accepted = trace.accepted
    begun = accepted[accepted["ended_s"] <= moment.time_s]
    if not len(begun) or not any(a <= moment.time_s < b for a, b in trace.driving):
        return {}
    plan = trace.plans[number := int(begun["number"][-1])]
    row = max(plan.row_at(moment.time_s), 0)
    again = {"again": moment.answers[number][row:]} if number in moment.answers else {}
    return {"planned": plan.rows[row:]} | again


def _turn(vector: Any) -> Floats:
    """From a rotation vector to viser's quaternion."""
    return np.asarray(Rotation.from_rotvec(vector).as_quat(scalar_first=True))
