"""XPolicyLab's sampling modes, to and from our samplers."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from rtcore import wire
from rtcore.config import Config, Limit, Options, Rows
from rtcore.link.foreign.fields import field
from rtcore.strategy import lengths
from rtcore.strategy.presets import PRESETS
from rtcore.strategy.refusals import LEAST_STEPS, VARIANCE_STEPS
from rtcore.strategy.weights import row_weights
from rtcore.websocket.codec import BadMessage, Numeric

SAMPLERS = {
    "default": "plain",
    "rtc": "rtc",
    "paint": "paint",
    "aac": "plain",
    "autohorizon": "attention",
    "dvac": "variance",
}


class Default(Struct, tag_field="mode", tag=str.lower, forbid_unknown_fields=True):
    """The base of the others."""

    def sampling(self, config: Config) -> wire.Sampling:
        return wire.Sampling(SAMPLERS[self.name])

    def report(self, reply: wire.Reply, config: Config, seen: lengths.Variance) -> dict[str, Any]:
        """What its reply has beside the actions. `seen` is the connection's."""
        return {}

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)


class Rtc(Default):
    action_condition: wire.Rows
    condition_weights: list[Annotated[float, Meta(ge=0, le=1)]]
    beta: Limit

    def sampling(self, config: Config) -> wire.Sampling:
        horizon = config.policy.horizon
        if not len(self.action_condition) == len(self.condition_weights) == horizon:
            raise BadMessage(f"action_condition and condition_weights must have {horizon} rows")
        if not (weights := np.trim_zeros(self.condition_weights, "b")):
            return wire.Sampling()
        options: Options = {"delay": 0, "beta": self.beta, "weights": tuple(weights)}
        return wire.Sampling("rtc", self.action_condition[: len(weights)], options)


class Paint(Default):
    action_prefix: wire.Rows
    delay_steps: Rows

    def sampling(self, config: Config) -> wire.Sampling:
        if len(self.action_prefix) != self.delay_steps:
            raise BadMessage(f"action_prefix must have delay_steps = {self.delay_steps} rows")
        return wire.Sampling("paint", self.action_prefix)

    def report(self, reply: wire.Reply, config: Config, seen: lengths.Variance) -> dict[str, Any]:
        return {
            "delay_steps": self.delay_steps,
            "num_steps": config.policy.steps,
            "model_evaluations": round(reply.extras["evaluations"]),
            "inversion": "backward_euler",
        }


class Aac(Default):
    num_samples: Annotated[int, Meta(ge=2, le=64)] = PRESETS["aac"].candidates

    def sampling(self, config: Config) -> wire.Sampling:
        return wire.Sampling(candidates=self.num_samples)


class AutoHorizon(Default):
    def report(self, reply: wire.Reply, config: Config, seen: lengths.Variance) -> dict[str, Any]:
        attention = np.reshape(reply.notes["attention"], (config.policy.horizon, -1))
        return {"execution_steps": lengths.by_attention(attention).rows}


class Dvac(Default):
    tail_steps: Annotated[int, Meta(ge=2)] = VARIANCE_STEPS
    alpha: Annotated[float, Meta(ge=0, le=1e6)] = lengths.Variance.ALPHA
    rolling_window_size: Annotated[int, Meta(ge=1, le=1000)] = lengths.Variance.WINDOW
    min_execution_steps: Rows = 1
    max_execution_steps: Rows | None = None

    def sampling(self, config: Config) -> wire.Sampling:
        horizon, steps = config.policy.horizon, config.policy.steps
        if not self.min_execution_steps <= (self.max_execution_steps or horizon) <= horizon:
            raise BadMessage(f"min_execution_steps <= max_execution_steps <= {horizon} must hold")
        if self.tail_steps > steps:
            raise BadMessage(f"tail_steps is {self.tail_steps}, but a pass has {steps} steps")
        return wire.Sampling("variance", options={"tail_steps": self.tail_steps})

    def report(self, reply: wire.Reply, config: Config, seen: lengths.Variance) -> dict[str, Any]:
        (variance,) = reply.notes["variance"]
        rows = seen(np.array(variance), self.alpha, self.rolling_window_size).rows
        least, most = self.min_execution_steps, self.max_execution_steps or len(variance)
        return {"execution_steps": min(max(rows, least), most), "variance": variance}


def offered(offer: wire.Offer, steps: int) -> list[str]:
    return [
        mode
        for mode, sampler in SAMPLERS.items()
        if sampler in offer.samplers
        and steps >= LEAST_STEPS.get(sampler, 1)
        and (mode != "aac" or offer.settings.get("candidates", True))
    ]


def kinds(config: Config) -> list[wire.Sampling]:
    """One request of each, for compiling. Each number of candidates is compiled apart."""
    row, counts = (
        list(config.robot.start_pose),
        {1, Aac().num_samples, config.strategy.recipe.candidates},
    )
    return [
        *(wire.Sampling(candidates=count) for count in counts),
        wire.Sampling("rtc", [row], {"delay": 0}),
        wire.Sampling("paint", [row]),
        wire.Sampling("attention"),
        wire.Sampling("variance"),
    ]


def read(sampling: object) -> Default:
    if not isinstance(sampling, dict):
        raise BadMessage("sampling must be a map")
    fields = {key: v.tolist() if isinstance(v, Numeric) else v for key, v in sampling.items()}
    try:
        mode: Default = msgspec.convert(
            {"mode": "default"} | fields, Default | Rtc | Paint | Aac | AutoHorizon | Dvac
        )
    except msgspec.ValidationError as error:
        raise BadMessage(f"sampling: {error}") from error
    return mode


def written(asked: wire.Sampling, horizon: int) -> dict[str, object]:
    rows = np.array(asked.prefix or [], np.float32)
    options: Mapping[str, Any] = asked.options
    match asked.name:
        case "rtc":
            weights = row_weights(options["weights"], options["delay"], len(rows))
            padding = 0, horizon - len(rows)
            return {
                "mode": "rtc",
                "action_condition": np.pad(rows, (padding, (0, 0))),
                "condition_weights": np.pad(weights, padding).astype(np.float32),
                "beta": options["beta"],
            }
        case "paint":
            return {"mode": "paint", "action_prefix": rows, "delay_steps": len(rows)}
        case "attention":
            return {"mode": "autohorizon"}
        case "variance":
            return {"mode": "dvac"}
    return (
        {"mode": "aac", "num_samples": asked.candidates}
        if asked.candidates > 1
        else {"mode": "default"}
    )


def heard(asked: wire.Sampling, result: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A reply's extras and notes. AutoHorizon's has its verdict, and not the attention."""
    match asked.name:
        case "attention":
            return {"length": float(field(field(result, "autohorizon"), "execution_steps"))}, {}
        case "variance":
            return {}, {"variance": [np.asarray(field(field(result, "dvac"), "variance")).tolist()]}
    return {}, {}
