"""A policy that is a function of time, and a way to run whole episodes against it."""

from types import SimpleNamespace

import numpy as np

from rtcore import records, wire
from rtcore.daemon.daemon import DaemonOptions
from rtcore.episode import read_episode
from rtcore.lockstep import bench, simulate

JOINTS = (*(f"joint{number}" for number in range(1, 7)), "gripper")
MODEL = wire.Model("w", "s", "t", "float32", "cpu", "checkpoint")
OFFER = wire.Offer(
    wire.VERSION,
    ("plain", "paint", "rtc", "inpaint", "attention", "variance"),
    tuple(f"{arm}_{name}" for arm in ("left", "right") for name in JOINTS),
    ("base", "left_wrist", "right_wrist"),
    {"robot": "yam", "horizon": 50, "steps": 10, "row_rate_hz": 30.0},
    MODEL,
)


def ramp(speed=0.1):
    """Turns the left wrist at a steady speed, going on from its prefix if it is given one."""

    def chunk(request):
        prefix = request.sampler.prefix
        rows = np.tile(prefix[0] if prefix else request.state, (50, 1))
        rows[:, 5] += speed * np.arange(50) / 30
        return rows

    return answering(chunk)


def answering(chunk):
    def answer(message):
        if isinstance(message, wire.Hello):
            return OFFER
        count = message.sampler.candidates
        notes = {"attention": [[1.0] * 2500] * count, "variance": [[0.0] * 50] * count}
        notes = {name: note for name, note in notes.items() if name == message.sampler.name}
        return wire.Reply(message.number, [np.asarray(chunk(message)).tolist()] * count, {}, notes)

    return answer


def episode(config, answer, seconds, latency=None):
    """The summary, and what was recorded while the policy drove."""
    summary = simulate(config, answer, seconds, latency)
    found = list(read_episode(summary.episode))
    events = {r.name: r.time_s for r in found if isinstance(r, records.Event)}
    start, end = events["running"], events.get("finished", np.inf)

    def of(kind):
        return [r for r in found if isinstance(r, kind)]

    return SimpleNamespace(
        summary=summary,
        records=found,
        ticks=[tick for tick in of(records.Tick) if start - 1e-9 <= tick.time_s <= end],
        requests=of(records.Request),
        chunks=[chunk for chunk in of(records.Chunk) if chunk.refusal != "voided"],
    )


class Ended(BaseException):
    """Not an Exception, which the daemon would turn into a hold."""


def play(config, script, answer=None, stay=True, **options):
    """Runs a daemon in lockstep beside `script(run)`, a generator that yields what to wait for:
    seconds, an order (waits for its answer, and sends back why it failed), or a condition."""
    with bench(config, answer or ramp(), DaemonOptions(stay), **options) as (sim, daemon, task):
        run = SimpleNamespace(sim=sim, daemon=daemon, task=task, world=sim.world)
        run.motors, run.ports = sim.simulator.motors, sim.simulator.ports
        steps = script(run)

        def resume(done=lambda: True, result=lambda: None, deadline=np.inf):
            try:
                assert sim.now() < deadline, f"waited in vain while {daemon.state}: {daemon.faults}"
                if not done():
                    return sim.after(0.005, lambda: resume(done, result, deadline))
                wanted = steps.send(result())
            except Exception as error:
                raise Ended from error
            if isinstance(wanted, str):
                outcome = daemon.submit(wanted).error
                return resume(outcome.done, outcome.result, sim.now() + 60)
            if callable(wanted):
                return resume(wanted, deadline=sim.now() + 60)
            return sim.after(wanted, resume)

        try:
            resume()
            daemon.run()
            run.ended = True
        except Ended as ended:
            run.ended = False
            if not isinstance(ended.__cause__, StopIteration):
                raise ended.__cause__ from None
    return run


def running(run):
    yield "start"
    yield lambda: run.daemon.state == "running"
    yield 1


def recorded_faults(run):
    found = read_episode(run.task.summary().episode)
    return [r.detail for r in found if isinstance(r, records.Event) and r.name == "fault"]


IMPERFECT = (
    "sim.jitter_ms=[1, 3]",
    "sim.reply_loss=0.001",
    "sim.vendor_friction=true",
    "sim.mass_error=0.1",
)
