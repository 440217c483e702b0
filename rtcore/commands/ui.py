"""`rtcore ui`: the operator's page, in a process of its own."""

from argparse import Namespace

import viser  # noqa: F401 (before websockets, which would name another extra if both are missing)

from drivers.yam.figure import figures
from rtcore.web.live import Live
from rtcore.web.page import Page

FIGURES = {"yam": figures}


def main(args: Namespace) -> int:
    Page(Live(args.pid), FIGURES, args.port).serve()
    return 0
