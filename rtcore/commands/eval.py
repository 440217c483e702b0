"""`rtcore eval`: runs a paired study, or what is left of it, and reports."""

import logging
from argparse import Namespace

import msgspec

from rtcore.commands.output import show
from rtcore.study.collect import collect
from rtcore.study.plan import Study, load_study
from rtcore.study.report_files import write
from rtcore.study.runner import Findings, Unfinished, evaluate
from rtcore.study.tables import table

log = logging.getLogger(__name__)


def main(args: Namespace) -> int:
    study = load_study(args.study, args.set, args.output)
    if study.file.collect:
        return report(study, collect(study, False, args.workers, args.ray), args.json)
    try:
        return report(study, evaluate(study, args.workers, args.ray), args.json)
    except Unfinished as paused:
        log.info("the same command goes on, and reports when all trials are done")
        show(vars(paused), args.json)
        return 0


def report(study: Study, findings: Findings, as_json: bool) -> int:
    """The exit status is 1 if a result is missing or unusable, or a rollout crashed."""
    paths = write(*findings, study.folder / study.name)
    print(msgspec.json.encode(findings.report).decode() if as_json else table(findings.report))
    log.info("wrote %s in %s", ", ".join(path.name for path in paths), study.folder)
    return int(bool(findings.report.crashes or findings.report.problems))
