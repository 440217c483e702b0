"""Where an episode's ticks and records go: into its summary, and into its file if it has one."""

from collections.abc import Sequence
from threading import Lock

from rtcore import records, wire
from rtcore.config import Config
from rtcore.episode.recorder import Recorder, new_episode
from rtcore.episode.summary import Summary, Tally
from rtcore.motion.controller import Ticks
from rtcore.robot import Joint


class Journal:
    """Any thread may add to it, or ask for the summary. That goes on after `close`."""

    def __init__(
        self,
        config: Config,
        joints: Sequence[Joint],
        offer: wire.Offer,
        now_s: float,
        *,
        recorded: bool = True,
        blind: bool = False,
    ) -> None:
        self.path, header = new_episode(config, joints, offer, now_s, blind)
        self._recorder = Recorder(self.path, header) if recorded else None
        self.tally = Tally(joints, header, str(self.path) if recorded else "")
        self._tallying = Lock()

    def add(self, record: records.Record) -> None:
        if recorder := self._recorder:
            recorder.add(record)
        with self._tallying:
            self.tally.add(record)

    def add_ticks(self, ticks: Ticks, driven: bool = True) -> None:
        """The summary covers only those in which the policy drove."""
        if self._recorder:
            self._recorder.add(ticks)
        if driven:
            with self._tallying:
                self.tally.add_ticks(ticks)

    def update_success(self, success: bool | None, time_s: float) -> None:
        """A success is final. It is recorded at once, so that a later fault cannot lose it."""
        if not self.tally.success:
            self.tally.success = success
            if success:
                self.add(records.Event(time_s, "outcome", "success"))

    def pause(self) -> None:
        with self._tallying:
            self.tally.pause()

    def summary(self) -> Summary:
        with self._tallying:
            return self.tally.summary()

    def check(self) -> None:
        """Raises `Fault` once if writing has failed."""
        if self._recorder:
            self._recorder.check()

    def close(self) -> None:
        """Raises as `check` does."""
        if recorder := self._recorder:
            self._recorder = None
            recorder.close()
            recorder.check()
