"""`rtcore collect`: rollouts for `rtcore train --data`, with restarts from snapshots."""

from argparse import Namespace

from rtcore.commands.eval import report
from rtcore.study.collect import collect
from rtcore.study.plan import load_study


def main(args: Namespace) -> int:
    study = load_study(args.study, args.set, args.output, is_collection=True)
    return report(study, collect(study, args.randomised, args.workers, args.ray), args.json)
