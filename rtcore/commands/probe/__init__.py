"""`rtcore probe`: questions to the policy alone. No robot is touched."""

from argparse import Namespace

from rtcore.commands.probe import timing
from rtcore.config import Config


def main(config: Config, args: Namespace) -> int:
    if args.dataset is None:
        return timing.main(config, args)
    from rtcore.commands.probe import dataset  # which needs an extra

    return dataset.main(config, args)
