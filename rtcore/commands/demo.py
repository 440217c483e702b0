"""`rtcore demo`: simulator, policy server and daemon as three processes, on private sockets.

A server of openpi's or XPolicyLab's protocol is the user's to start.
"""

import logging
import signal
import subprocess
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from rtcore.config import Config
from rtcore.endpoint import websocket_address
from rtcore.errors import ConfigError
from rtcore.extras import remedy
from rtcore.motion.limits import joint_limits
from rtcore.robot import make_robot
from rtcore.terminal import end_with_parent, on_signals

log = logging.getLogger(__name__)

WATCH_S = 0.05


def main(config: Config, args: Namespace) -> int:
    joint_limits(config, make_robot(config).joints)  # one error, not one from each process
    serves = not websocket_address(config.policy.endpoint)
    needed = *["jax"] * serves, "mujoco", *["viser"] * args.ui
    if missing := [module for module in needed if not find_spec(module)]:
        raise ConfigError(remedy(*missing))
    private = f"@rtcore-demo-{uuid.uuid4()}"
    overrides = [
        *args.set,
        *[f"policy.endpoint=ipc://{private}-policy"] * serves,
        f"cameras.endpoint=ipc://{private}-cameras",
        *(f"robot.buses.{arm}=unix:{private}-{arm}" for arm in config.robot.buses),
    ]
    common = [args.config, *(f"--set={override}" for override in overrides)]
    stays = args.ui and not args.seconds  # or the episode would be over before the page is open
    options = [*["--daemon"] * stays, *["--exit-on-fault"] * (not args.ui), *["--json"] * args.json]
    options += [f"--seconds={args.seconds}"] if args.seconds else []
    with ExitStack() as stack:
        helpers = {"simulator": stack.enter_context(_process("sim", *common))}
        if serves:
            helpers["policy server"] = stack.enter_context(_process("serve", *common))
        daemon = stack.enter_context(_process("run", *common, *options))
        if args.ui:  # no helper: the arms do not depend on it
            stack.enter_context(_process("ui", f"--pid={daemon.pid}", "--port=0"))
        on_signals(daemon.send_signal)
        while daemon.poll() is None:
            for name in [name for name, helper in helpers.items() if helper.poll() is not None]:
                log.error("the %s ended with status %d", name, status := helpers.pop(name).wait())
                if status == 2:  # a configuration error
                    return 2
                if name == "simulator" or not args.ui:  # the page shows the server's loss
                    return 1
            time.sleep(WATCH_S)
    return daemon.returncode if daemon.returncode >= 0 else 1


@contextmanager
def _process(*arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Ctrl-C does not reach it, so the simulator outlasts the way home. It ends with this one."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "rtcore", *arguments],  # -P: not a checkout's unbuilt source
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: end_with_parent(signal.SIGTERM),
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
