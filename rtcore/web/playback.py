"""A recording as the page's source."""

from io import BytesIO

from rtcore.arrays import Floats
from rtcore.daemon.feed import Thumbnail
from rtcore.lifecycle import State
from rtcore.recording import Recording
from rtcore.recording.film import Film, export_mp4
from rtcore.web.moment import AS_SENT, AS_TAKEN, FUTURE_S, PAST_S, Mode, Moment, Status, Wish


class Playback:
    mode: Mode = "replay"

    def __init__(self, recording: Recording, answers: dict[int, Floats]) -> None:
        self._recording, self._answers = recording, answers

    def obey(self, order: str, argument: object) -> str:
        return "a replay takes no orders"

    def moment(self, wish: Wish) -> Moment:
        recording = self._recording
        time_s = min(recording.start_s + max(wish.time_s, 0), recording.end_s)
        state, faults = "starting", list[str]()
        for event in (event for event in recording.events if event.time_s <= time_s):
            if event.name == "fault":
                faults.append(event.detail)
            elif event.name in list(State):
                state = event.name
                faults = faults if state in (State.FAULTED, State.LOWERING) else []
        if any(gap.first_s < time_s < gap.last_s for gap in recording.gaps):
            faults.append("the records of this time are missing from the file")
        film, pictures = recording.seen, recording.seen.at(time_s) if wish.as_sent else {}
        if not pictures or state != State.RUNNING:
            film, pictures = recording.video, recording.video.at(time_s)
        status = Status(
            mode=self.mode,
            state=state,
            faults=faults,
            prompt=recording.prompt,
            strategy=recording.summary.strategy,
            episode=recording.path.name,
            success=recording.summary.success,
            mark=recording.mark,
            seconds=recording.end_s - recording.start_s,
            cameras=AS_SENT if film is recording.seen else AS_TAKEN,
        )
        trace = recording.between(time_s - PAST_S, time_s + FUTURE_S)
        thumbnails = [Thumbnail.of(*picture) for picture in pictures.values()]
        return Moment(status, trace, time_s, recording.start_s, thumbnails, self._answers)

    def mp4(self) -> bytes:
        """From a film of its own, since the page goes on being drawn meanwhile."""
        recording, file = self._recording, BytesIO()
        export_mp4(Film(recording.video.reel), recording.start_s, recording.end_s, file)
        return file.getvalue()
