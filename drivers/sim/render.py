"""Cameras without OpenGL: one ray for each pixel, at a larger size that is then shrunk."""

from collections.abc import Sequence

import mujoco
import numpy as np

from drivers.sim.world import World
from rtcore.arrays import Floats, Pixels
from rtcore.config import SimConfig

RANGE_M = 3.0
AMBIENT = 0.6


class Renderer:
    """Draws a copy of the world's pose, so that physics can go on in another thread."""

    def __init__(self, world: World, config: SimConfig, names: Sequence[str] = ()) -> None:
        """A lone arm's camera takes the first of `names` that ends in `wrist`."""
        self._cameras = {"base": "base"}
        for side in world.sides:
            wanted = (name for name in names if len(world.sides) == 1 and name.endswith("wrist"))
            self._cameras[next(wanted, f"{side}_wrist")] = f"{side}_wrist"
        self._use_model(world.model)
        self._side, self._oversample = config.image_size, config.oversample
        self._size = self._side * self._oversample
        self._rays = {name: self._rays_of(name) for name in self._cameras.values()}

    def capture(self, world: World) -> None:
        if world.model is not self._model:  # the task has changed
            self._use_model(world.model)
        self._data.qpos[:] = world.data.qpos
        self._data.mocap_pos[:] = world.data.mocap_pos

    def draw(self) -> dict[str, Pixels]:
        """The captured pose as each camera sees it."""
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        return {name: self._view(camera) for name, camera in self._cameras.items()}

    def _use_model(self, model: mujoco.MjModel) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        self._colours = np.vstack([model.geom_rgba[:, :3], (0, 0, 0)]) * 255  # -1: no hit

    def _rays_of(self, name: str) -> Floats:
        """Unit vectors in the camera's frame, which looks along -z with y up."""
        edge = np.tan(np.radians(self._model.camera(name).fovy[0]) / 2)
        centres = ((np.arange(self._size) + 0.5) / self._size * 2 - 1) * edge
        within = centres.reshape(self._side, -1).T  # [place in a pixel, pixel]
        x, y = np.broadcast_arrays(within[None, :, None, :], -within[:, None, :, None])
        rays = np.stack([x, y, -np.ones_like(x)], axis=-1).reshape(-1, 3)
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def _view(self, name: str) -> Pixels:
        camera = self._data.camera(name)
        rays = self._rays[name] @ camera.xmat.reshape(3, 3).T
        count = len(rays)
        hits, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty((count, 3))
        mujoco.mj_multiRay(
            self._model, self._data, camera.xpos, rays.ravel(), None, True, -1,
            hits, distances, normals.ravel(), count, RANGE_M,
        )  # fmt: skip
        light = AMBIENT + (1 - AMBIENT) * np.abs(normals[:, 2:])  # from above
        pixels = (self._colours[hits] * light).reshape(-1, self._side, self._side, 3)
        return np.asarray(pixels.mean(axis=0), np.uint8)
