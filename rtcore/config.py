"""An experiment. Each process reads the sections it needs; docs/configuration.md lists the keys."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from rtcore.endpoint import websocket_address
from rtcore.strategy.presets import Recipe, resolve
from rtcore.strategy.refusals import refusals

# Every number has both bounds, which is what keeps NaN and infinity out.
Limit = Annotated[float, Meta(ge=0.001, le=1e5)]
Position = Annotated[float, Meta(ge=-1e3, le=1e3)]
Seconds = Annotated[float, Meta(gt=0, le=1e6)]
Milliseconds = Annotated[float, Meta(ge=0, le=60_000)]
Hertz = Annotated[float, Meta(ge=1, le=1000)]
Rows = Annotated[int, Meta(ge=1, le=128)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Factor = Annotated[float, Meta(ge=0.5, le=1.5)]
Factors = tuple[Factor, Factor, Factor, Factor, Factor, Factor]
Payload = Annotated[float, Meta(ge=0, le=2)]
Kp = Annotated[tuple[Annotated[float, Meta(ge=1, le=500)], ...], Meta(min_length=6, max_length=7)]
Kd = Annotated[tuple[Annotated[float, Meta(ge=0.05, le=5)], ...], Meta(min_length=6, max_length=7)]
Travel = Annotated[float, Meta(ge=1, le=10)]
JointError = Annotated[float, Meta(ge=-0.5, le=0.5)]
JointErrors = tuple[JointError, JointError, JointError, JointError, JointError, JointError]
Point = tuple[Position, Position, Position]
Share = Annotated[float, Meta(ge=0, le=0.5)]
Name = Annotated[str, Meta(min_length=1)]
RowsOrNone = Annotated[int, Meta(ge=0, le=128)]
Candidates = Annotated[int, Meta(ge=1, le=64)]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Guidance = Annotated[float, Meta(ge=0, le=100)]
TaskId = Annotated[int, Meta(ge=0, le=9999)]
Gripper = Literal["linear_4310", "linear_3507", "flexible_4310", "crank_4310"]
Model = Literal["yam", "yam_pro", "yam_ultra", "yam_ultra_v2", "big_yam"]  # the last is rejected
Normalization = Literal["quantile", "zscore"]
Numbers = Annotated[tuple[int | Number, ...], Meta(max_length=128)]
Options = Annotated[dict[str, bool | int | Number | str | Numbers], Meta(max_length=32)]

HORIZONS = {"droid": 15, "libero": 10, "r1pro": 30, "r1pro_comet": 32}  # of `policy.robot`
USUAL_HORIZON = 50
SIMULATOR_RESPONSE_TIMEOUT_S = 1800.0  # for a call to OmniGibson, which loads a scene for minutes


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class RunConfig(Section, frozen=True):
    prompt: Annotated[str, Meta(min_length=1, max_length=2000)]
    task: Name = "ball_in_box"
    seed: Seed = 0
    repeat: Annotated[int, Meta(ge=0, le=9999)] = 0
    max_seconds: Seconds = 30.0
    wait_seconds: Seconds = 120.0
    output_dir: Name = "runs"


class RobotConfig(Section, frozen=True):
    start_pose: tuple[Position, ...]
    buses: Annotated[dict[str, Name], Meta(max_length=4)] = {}
    driver: str = "yam"
    bench: bool = False
    waypoints: tuple[tuple[Position, ...], ...] = ()
    gravity_factors: Factors | dict[str, Factors] | None = None
    payload_kg: Payload | dict[str, Payload] = 0.0
    velocity_feedforward: bool = False
    one_frame_at_a_time: bool = False
    gripper: Gripper | dict[str, Gripper] = "linear_4310"
    options: Options = {}
    model: Model | dict[str, Model] = "yam"
    kp: Kp | dict[str, Kp] | None = None  # None: the vendor's for the model and the gripper
    kd: Kd | dict[str, Kd] | None = None
    sag_compensation: bool | None = None  # None: only for simulated arms

    def __post_init__(self) -> None:
        if not self.buses and self.driver == "yam":
            raise ValueError("robot.buses must name each arm's bus")
        if len(set(self.buses.values())) < len(self.buses):
            raise ValueError("robot.buses gives two arms the same bus")
        for key in ("gravity_factors", "payload_kg", "gripper", "model", "kp", "kd"):
            _require_arms(f"robot.{key}", getattr(self, key), self.buses)
        if "big_yam" in (self.model.values() if isinstance(self.model, dict) else [self.model]):
            raise ValueError(
                "robot.model: Big YAM is not supported; it has other motors and a reversed joint 2"
            )


class KeepOut(Section, frozen=True):
    lower: Point
    upper: Point

    def __post_init__(self) -> None:
        if any(low >= high for low, high in zip(self.lower, self.upper, strict=True)):
            raise ValueError("lower must be below upper on every axis")


class WorkspaceConfig(Section, frozen=True):
    """In metres and radians, in any frame with z up."""

    table_height: Position
    bases: dict[str, tuple[Position, Position, Position, Position]]  # x, y, z and yaw
    keep_out: Annotated[tuple[KeepOut, ...], Meta(max_length=16)] = ()
    clearance: Share = 0.02
    table_give: Annotated[float, Meta(ge=0, le=0.05)] = 0.005


class CamerasConfig(Section, frozen=True):
    names: Annotated[tuple[Name, ...], Meta(min_length=1)] = ("base", "left_wrist", "right_wrist")
    endpoint: str = "tcp://127.0.0.1:8601"
    devices: dict[str, Annotated[str, Meta(pattern="^(realsense|uvc):.+")]] | None = None
    width: Annotated[int, Meta(ge=16, le=4096, multiple_of=2)] = 640
    height: Annotated[int, Meta(ge=16, le=4096, multiple_of=2)] = 480
    rate_hz: Annotated[int, Meta(ge=1, le=240)] = 30
    max_age_s: Seconds = 0.5

    def __post_init__(self) -> None:
        if not is_local(self.endpoint):
            raise ValueError("cameras.endpoint must be tcp://127.0.0.1:PORT or ipc://PATH")
        if self.devices is not None and self.devices.keys() != set(self.names):
            raise ValueError(f"cameras.devices must name exactly {', '.join(self.names)}")
        if self.devices and len(set(self.devices.values())) < len(self.devices):
            raise ValueError("cameras.devices gives two cameras the same device")


class MpcConfig(Section, frozen=True):
    lag_s: Annotated[float, Meta(ge=0.005, le=1)] = 0.0615  # a = 0.85 at 100 Hz
    ticks: Annotated[int, Meta(ge=1, le=64)] = 15
    tracking_weight: Annotated[float, Meta(ge=0.01, le=100)] = 10.0


class ControlConfig(Section, frozen=True):
    rate_hz: Annotated[float, Meta(ge=20, le=1000)] = 100.0
    executor: Literal["smooth", "mpc", "direct"] = "smooth"
    smooth_hz: Hertz = 8.0
    mpc: MpcConfig = field(default_factory=MpcConfig)
    feedback_timeout_s: Annotated[float, Meta(ge=0.06, le=1)] = 0.25
    lower_at_c: Annotated[float, Meta(ge=45, le=90)] = 80.0
    priority: Annotated[int, Meta(ge=0, le=99)] = 80
    cpu: Annotated[int, Meta(ge=0, le=1023)] | None = None
    spin_us: Annotated[float, Meta(ge=0, le=500)] = 200.0


class GripperLimits(Section, frozen=True):
    """In full strokes, and seconds."""

    velocity: Limit = 2.5
    acceleration: Limit = 25.0
    jerk: Limit = 1000.0
    lead: Limit = 0.35


class LimitsConfig(Section, frozen=True):
    """In radians and seconds: one number for all arm joints, or one for each."""

    velocity: Limit | tuple[Limit, ...] = (1.5, 1.5, 1.5, 2.0, 2.0, 2.0)
    acceleration: Limit | tuple[Limit, ...] = 12.0
    jerk: Limit | tuple[Limit, ...] = 600.0
    lead: Limit | tuple[Limit, ...] = (0.25, 0.25, 0.25, 0.6, 0.6, 0.6)
    lower: tuple[Position, ...] | None = None
    upper: tuple[Position, ...] | None = None
    gripper: GripperLimits = field(default_factory=GripperLimits)


class PaintConfig(Section, frozen=True, omit_defaults=True):
    shifted_grid: bool = False


class InpaintConfig(Section, frozen=True, omit_defaults=True):
    soft: bool = False


class RtcConfig(Section, frozen=True):
    beta: Limit = 5.0
    sigma: Limit = 1.0
    jacobian: bool = True


class ActConfig(Section, frozen=True):
    every_rows: Rows = 1
    decay: Annotated[float, Meta(ge=-1, le=1)] = 0.01


class AacConfig(Section, frozen=True):
    motion: Annotated[float, Meta(ge=0, le=100)] = 0.2
    step_m: Limit = 0.02
    step_rad: Limit = 0.07


class StrategyConfig(Section, frozen=True):
    """A key left at None has the preset's value, which `recipe` gives."""

    name: Literal[
        "sync", "async", "rtc", "paint", "carry", "inpaint", "rolling",
        "act", "aac", "autohorizon", "dvac", "bid",
    ] = "paint"  # fmt: skip
    schedule: Annotated[str, Meta(examples=["sync", "async", "continuous"])] | None = None
    sampler: Annotated[str, Meta(examples=["plain", "paint", "rtc", "inpaint"])] | None = None
    options: Options = {}
    candidates: Candidates | None = None
    selector: Literal["consensus", "backward", "central", "first"] | None = None
    carry_noise: bool | None = None
    keep_rows: RowsOrNone | None = None
    join_rows: RowsOrNone | None = None
    guidance: Guidance = 1.0
    blend: bool = False
    weights: Literal["exp", "linear", "ones", "zeros"] = "exp"
    speed: Annotated[float, Meta(ge=0.25, le=4)] = 1.0
    gripper_guard: bool = True
    gripper_snap: bool = False
    snap_above: Position = 0.9
    paint: PaintConfig = field(default_factory=PaintConfig)
    inpaint: InpaintConfig = field(default_factory=InpaintConfig)
    rtc: RtcConfig = field(default_factory=RtcConfig)
    act: ActConfig = field(default_factory=ActConfig)
    aac: AacConfig = field(default_factory=AacConfig)
    execute_rows: Rows = 12
    initial_delay_rows: Rows = 10
    delay_history: Annotated[int, Meta(ge=1, le=1000)] = 10
    delay_expiry_s: Seconds = 2.0
    delay_margin_ms: Milliseconds = 20.0

    @property
    def recipe(self) -> Recipe:
        given = {key: getattr(self, key, None) for key in Recipe._fields}
        return resolve(
            self.name, {key: value for key, value in given.items() if value is not None}, self.blend
        )


class PolicyConfig(Section, frozen=True):
    checkpoint: Name | None = None  # None: the shipped policy
    task_checkpoints: dict[str, tuple[TaskId, ...]] = {}  # folders that serve some tasks instead
    stage_counts: tuple[Annotated[int, Meta(ge=1, le=1000)], ...] | None = None  # for each task
    tokenizer: Name | None = None
    robot: str = "yam"
    asset_id: Name | None = None
    delta_actions: bool | None = None
    normalization: Normalization | None = None
    vision_heads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    state_in_prompt: bool | None = None
    pad_state: bool | None = None
    border: Annotated[float, Meta(ge=-3, le=-1)] | None = None
    horizon: Annotated[int, Meta(ge=2, le=128)] = 0  # left out, it is the robot's
    steps: Annotated[int, Meta(ge=1, le=100)] = 10
    row_rate_hz: Hertz = 30.0
    dtype: Literal["float32", "bfloat16"] | None = None
    device: Literal["cpu", "gpu"] | None = None
    kernels: Literal["auto", "fused", "portable"] = "auto"
    endpoint: str = "tcp://127.0.0.1:8600"
    timeout_s: Seconds = 2.0
    listen: str | None = None
    keys: Name | None = None
    jpeg_quality: Annotated[int, Meta(ge=10, le=100)] | None = None
    silence_s: Seconds = 5.0
    extra_delay_ms: Milliseconds = 0.0

    def __post_init__(self) -> None:
        force_setattr(self, "horizon", self.horizon or HORIZONS.get(self.robot, USUAL_HORIZON))
        for key, endpoint in (("endpoint", self.endpoint), ("listen", self.listen)):
            if endpoint and websocket_address(endpoint):
                if self.keys:
                    raise ValueError(f"policy.keys is for ZeroMQ; {endpoint} takes RTCORE_API_KEY")
            elif endpoint and not is_local(endpoint) and not self.keys:
                raise ValueError(
                    f"policy.{key} = {endpoint!r} is neither tcp://127.0.0.1:PORT nor ipc://PATH, "
                    "so it needs policy.keys, which `rtcore keys` makes"
                )


class SimConfig(Section, frozen=True):
    can_log: Name | None = None
    image_size: Annotated[int, Meta(ge=16, le=480)] = 64
    oversample: Annotated[int, Meta(ge=1, le=8)] = 2
    sticky_grasp: bool = False
    camera_hz: Hertz = 30.0
    winding_damping: bool = False
    mass_error: Annotated[float, Meta(ge=-0.5, le=0.5)] = 0.0
    vendor_friction: bool = False
    jitter_ms: tuple[Milliseconds, Milliseconds] | None = None
    reply_loss: Share = 0.0
    gripper_travel_rad: Travel | None = None  # None: 5.25, or 2.83 for a crank
    payload_kg: Payload = 0.0
    steady_state_error_rad: JointErrors = (0, 0, 0, 0, 0, 0)
    unanswered_frames: tuple[Literal["refresh", "clear_error", "command_while_disabled"], ...] = ()


class BehaviorConfig(Section, frozen=True):
    python: Name | None = None  # OmniGibson's interpreter. None: this one
    host: Name = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    remote: bool = False
    environments: Annotated[int, Meta(ge=1, le=64)] = 1
    image_size: Annotated[int, Meta(ge=16, le=1024)] = 224
    task: TaskId | None = None
    prompts: dict[Annotated[str, Meta(pattern=r"^\d{1,4}$")], Name] = {}
    vote: Literal["winner", "study"] = "winner"
    corrections: bool = True
    base_frame: Literal["fixed", "robot"] = "fixed"
    limiter: bool = False
    record: bool = True
    video: bool = False


class Config(Section, frozen=True):
    run: RunConfig
    robot: RobotConfig
    workspace: WorkspaceConfig | None = None
    cameras: CamerasConfig = field(default_factory=CamerasConfig)
    control: ControlConfig = field(default_factory=ControlConfig)
    limits: LimitsConfig = field(default_factory=LimitsConfig)
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    sim: SimConfig = field(default_factory=SimConfig)
    behavior: BehaviorConfig = field(default_factory=BehaviorConfig)

    def __post_init__(self) -> None:
        if self.workspace and self.robot.buses:
            _require_arms("workspace.bases", self.workspace.bases, self.robot.buses)
        if reasons := list(refusals(self.strategy, self.policy)):
            raise ValueError("; ".join(reasons))


def is_local(endpoint: str) -> bool:
    return bool(re.fullmatch(r"ipc://.+|tcp://127(\.\d{1,3}){3}:\d{1,5}", endpoint))


def _require_arms(key: str, value: object, buses: dict[str, str]) -> None:
    if isinstance(value, dict) and value.keys() != buses.keys():
        raise ValueError(f"{key} must name exactly the arms of robot.buses: {', '.join(buses)}")
