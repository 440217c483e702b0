"""The command line. Each command's module is imported only when it is chosen."""

import importlib
import json
import logging
from argparse import Namespace
from collections.abc import Sequence

from rtcore.arguments import make_parser
from rtcore.errors import ConfigError, Fault
from rtcore.extras import remedy

log = logging.getLogger("rtcore")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 for a fault or a failed check, 2 for bad usage or configuration."""
    args = make_parser().parse_args(arguments)
    logging.basicConfig(format=f"rtcore {args.command}: %(message)s")
    for package in ("rtcore", "drivers", "policy"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        return _dispatch(args)
    except (ConfigError, Fault) as error:
        log.error("%s", error)
        if getattr(args, "json", False):
            print(json.dumps({"error": str(error)}))
        return 2 if isinstance(error, ConfigError) else 1
    except ModuleNotFoundError as error:
        if not (advice := remedy(error.name, command=args.command)):
            raise
        log.error("%s", advice)
        return 2
    except KeyboardInterrupt:
        return 130


def _dispatch(args: Namespace) -> int:
    module = f"rtcore.commands.{args.command}"
    if "config" not in args:
        return int(importlib.import_module(module).main(args))
    from rtcore.config_file import load_config

    port = [] if getattr(args, "port", None) is None else [f"behavior.port={args.port}"]
    config = load_config(args.config, [*args.set, *port])
    return int(importlib.import_module(module).main(config, args))
