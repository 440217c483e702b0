"""Validates a gripper's travel, and stores each physical gripper's reference value.

The travel alone cannot distinguish a short gripper from a long one that holds an object. So a
physical gripper is measured once while it is empty, and later calibrations must match that.
"""

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

import msgspec
from msgspec import Struct

from drivers.yam.gripper import GRIPPERS
from rtcore import stored
from rtcore.errors import Fault
from rtcore.finding import Finding

FORMAT_VERSION = 1
NOMINAL_LINEAR_RAD, NOMINAL_CRANK_RAD = 6.57, 2.83  # the vendor's
MIN_NOMINAL_RATIO, MAX_NOMINAL_RATIO = 0.65, 1.2  # four real linear_4310 have 0.78 to 0.81
REFERENCE_TOLERANCE = 0.05  # two measurements of one real gripper differed by 0.025
CALIBRATE_REMEDY = "empty the grippers, and run `rtcore calibrate CONFIG`"


class TravelRecord(Struct, frozen=True):
    """A stored format: one JSON file for each bus."""

    gripper: str
    travel_rad: float
    format_version: int = FORMAT_VERSION


class ReferenceMode(Enum):
    NONE = auto()  # a simulated gripper has no stored reference
    COMPARE = auto()
    STORE = auto()  # the operator has confirmed that the gripper is empty


class TravelValidator:
    def __init__(self, name: str, channel: str, gripper: str, mode: ReferenceMode) -> None:
        self._name, self._channel, self._gripper, self._mode = name, channel, gripper, mode

    @property
    def path(self) -> Path:
        state_directory = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(state_directory, "rtcore/grippers", f"{self._channel}.json")

    def inspect(self) -> Iterator[Finding]:
        if self._mode == ReferenceMode.COMPARE:
            try:
                self._load_reference()
            except Fault as fault:
                yield Finding("failed", self._name, str(fault), CALIBRATE_REMEDY)

    def validate(self, travel_rad: float) -> None:
        """Raise `Fault` unless `travel_rad` is the travel of this gripper when it is empty."""
        detail = f"{self._name} travels {travel_rad:.2f} rad"
        if not is_plausible_travel(self._gripper, travel_rad):
            lower, upper = get_plausible_range(self._gripper)
            alternatives = " or ".join(self._find_alternatives(travel_rad))
            hint = alternatives and f", or should robot.gripper be {alternatives}"
            raise Fault(
                f"{detail}; expected {lower:.2f} to {upper:.2f} for a {self._gripper}. "
                f"Is something between its fingers{hint}?"
            )
        if self._mode == ReferenceMode.STORE:
            self._store_reference(travel_rad)
        elif self._mode == ReferenceMode.COMPARE:
            reference_rad = self._load_reference()
            if abs(travel_rad - reference_rad) > REFERENCE_TOLERANCE * reference_rad:
                raise Fault(
                    f"{detail}, but {reference_rad:.2f} when it was measured empty. Is something "
                    f"between its fingers? If it has been replaced, {CALIBRATE_REMEDY}"
                )

    def _find_alternatives(self, travel_rad: float) -> list[str]:
        motor = GRIPPERS[self._gripper].joint.motor  # as its registers have confirmed
        return [
            name
            for name, gripper in GRIPPERS.items()
            if gripper.joint.motor == motor and is_plausible_travel(name, travel_rad)
        ]

    def _load_reference(self) -> float:
        try:
            record = stored.decode_json(self.path.read_bytes(), TravelRecord, FORMAT_VERSION)
        except FileNotFoundError:
            raise Fault(f"its travel has not been measured: there is no {self.path}") from None
        except (OSError, ValueError) as error:
            raise Fault(f"cannot read {self.path}: {error}") from error
        if record.gripper != self._gripper:
            raise Fault(f"{self.path} is for a {record.gripper}, not a {self._gripper}")
        return record.travel_rad

    def _store_reference(self, travel_rad: float) -> None:
        record = TravelRecord(self._gripper, round(travel_rad, 4))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            stored.write_whole(self.path, msgspec.json.encode(record))
        except OSError as error:
            raise Fault(f"cannot write {self.path}: {error}") from error


def get_nominal_travel(gripper: str) -> float:
    return NOMINAL_CRANK_RAD if GRIPPERS[gripper].has_crank else NOMINAL_LINEAR_RAD


def get_plausible_range(gripper: str) -> tuple[float, float]:
    nominal_rad = get_nominal_travel(gripper)
    return MIN_NOMINAL_RATIO * nominal_rad, MAX_NOMINAL_RATIO * nominal_rad


def is_plausible_travel(gripper: str, travel_rad: float) -> bool:
    lower, upper = get_plausible_range(gripper)
    return lower <= travel_rad <= upper
