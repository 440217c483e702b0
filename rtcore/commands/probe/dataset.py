"""Tries the policy on demonstrations."""

import logging
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from rtcore.commands.asking import joints_of, loaded, served
from rtcore.commands.output import show
from rtcore.config import Config, StrategyConfig
from rtcore.errors import ConfigError
from rtcore.lerobot.open_loop import OpenLoop, Report
from rtcore.lerobot.reader import Dataset
from rtcore.link.handshake import NoServer, require_fit

log = logging.getLogger(__name__)

SERVER_WAIT_S = 0.7


def main(config: Config, args: Namespace) -> int:
    if args.random_weights:
        raise ConfigError("--dataset judges a checkpoint, so it cannot go with --random-weights")
    dataset = Dataset(Path(args.dataset).expanduser())
    # Open loop, there is no earlier chunk for the configured strategy to go on from.
    config = replace(config, strategy=StrategyConfig("sync", guidance=config.strategy.guidance))
    impatient = replace(config, run=replace(config.run, wait_seconds=SERVER_WAIT_S))
    with ExitStack() as stack:
        try:  # a running server may hold the GPU's memory
            offer, ask = stack.enter_context(served(impatient))
            log.info("asking the server at %s", config.policy.endpoint)
        except NoServer as silence:
            log.info("%s, so the policy runs here", silence)
            offer, ask = loaded(config)
        require_fit(config, joints := joints_of(config, offer), offer, physical=False)
        report = OpenLoop(config, joints, dataset, args.camera, args.samples).run(offer, ask)
    show(report if args.json else _in_words(report), args.json)
    return 0


def _in_words(report: Report) -> dict[str, object]:
    errors = report.joints | {"all joints": report.error}
    lines: dict[str, object] = {"cameras": report.cameras, "mean error": "policy  hold still"}
    lines |= {name: f"{e.policy:6.3f}  {e.hold_still:10.3f}" for name, e in errors.items()}
    if report.notes:
        lines["notes"] = report.notes
    lines["verdict"] = f"{report.verdict}: {report.reason}"
    if cause := report.likely_cause:
        lines["likely cause"] = f"{cause} (undone, the error is {report.counter_tests[cause]:.3f})"
    return lines
