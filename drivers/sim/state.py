"""All that the simulated bench remembers, as snapshots store it."""

import json
from typing import Any

import msgspec
import mujoco
import numpy as np
from msgspec import Struct

from drivers.sim.bus import Frame
from drivers.sim.simulator import Simulator
from drivers.sim.world import Notes, World

# The actuators' values trail the others by a step, so they cannot be worked out again.
ARRAYS = (
    "qpos", "qvel", "qacc_warmstart", "mocap_pos", "eq_active",
    "actuator_length", "actuator_velocity", "actuator_force",
)  # fmt: skip
OF_A_MOTOR = ("registers", "offset", "timeout_at", "temperature_c", "status", "widest")
LEGACY_LINEAR_TRAVEL_RAD, LEGACY_CRANK_TRAVEL_RAD = 6.57, 2.83  # of snapshots that store none


class PortState(Struct, frozen=True):
    generator: str
    on_wire: list[tuple[float, Frame]]
    unread: list[tuple[int, bytes]]


class BenchState(Struct, frozen=True):
    now_s: float
    heated_s: float
    steps: int
    arrays: dict[str, Any]
    laws: list[list[float]]
    notes: Notes
    wide_open: dict[str, bool]
    motors: list[dict[str, Any]]
    ports: dict[str, PortState]
    gripper_travels_rad: list[float] = []  # the saved motor angles are valid only with these


def capture(simulator: Simulator) -> BenchState:
    """It shares parts with the simulator, so it is to be encoded at once."""
    world = simulator.world
    ports = {
        arm: PortState(json.dumps(port.rng.bit_generator.state), [*port.on_wire], [*port.unread])
        for arm, port in simulator.ports.items()
    }
    return BenchState(
        simulator.now_s,
        simulator.heated_s,
        world.steps,
        {name: getattr(world.data, name).tolist() for name in ARRAYS},
        world.model.actuator_biasprm[:, :3].tolist(),
        world.notes,
        world.wide_open,
        [{name: getattr(motor, name) for name in OF_A_MOTOR} for motor in simulator.motors],
        ports,
        world.get_gripper_travels(),
    )


def restore(simulator: Simulator, state: BenchState) -> None:
    """Into a new simulator, to whose buses the driver has connected."""
    world = simulator.world
    simulator.answer_frames()  # lets the driver in
    legacy_travels_rad = [
        LEGACY_CRANK_TRAVEL_RAD if arm.spec.gripper.has_crank else LEGACY_LINEAR_TRAVEL_RAD
        for arm in world.arms
    ]
    world.set_gripper_travels(state.gripper_travels_rad or legacy_travels_rad)
    simulator.now_s, simulator.heated_s, world.steps = state.now_s, state.heated_s, state.steps
    world.notes, world.wide_open = state.notes, state.wide_open
    world.model.actuator_biasprm[:, :3] = state.laws
    _set_arrays(world, state)
    mujoco.mj_forward(world.model, world.data)  # for the contacts
    _set_arrays(world, state)
    for motor, values in zip(simulator.motors, state.motors, strict=True):
        for name in OF_A_MOTOR:
            setattr(motor, name, values[name])
    for arm, port in simulator.ports.items():
        generator, on_wire, unread = msgspec.structs.astuple(state.ports[arm])
        port.rng.bit_generator.state = json.loads(generator)
        port.on_wire.extend(on_wire)
        for can_id, data in unread:
            port.send(can_id, data)


def positions(world: World) -> dict[str, list[float]]:
    """Where each body is, worked out afresh from the model: what a restore must reproduce."""
    model, data = world.model, mujoco.MjData(world.model)
    data.qpos[:], data.mocap_pos[:] = world.data.qpos, world.data.mocap_pos
    mujoco.mj_kinematics(model, data)
    return {model.body(i).name: place for i, place in enumerate(data.xpos.tolist())}


def _set_arrays(world: World, state: BenchState) -> None:
    for name in ARRAYS:
        array = getattr(world.data, name)
        array[:] = np.reshape(state.arrays[name], array.shape)
