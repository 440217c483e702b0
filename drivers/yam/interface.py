"""The state of a SocketCAN interface and of its USB adapter, and the commands that restore it."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from drivers.yam.bus import unix_address
from rtcore.finding import Finding

BITRATE = 1_000_000
MAX_QUEUE_LENGTH = 16  # a longer one stores stale motion
USB_DEVICES = Path("/sys/bus/usb/devices")
DFU_USB_ID = "0483:df11"  # the STM32 bootloader of a CANable
REPLUG_REMEDY = "unplug the adapter's USB cable for 10 s, which also ends its DFU bootloader mode"
# Frames to an unpowered arm are not acknowledged, which raises the controller's error counter.
# In these states it still transmits, and each acknowledged frame lowers the counter again.
DEGRADED_STATES = ("ERROR-WARNING", "ERROR-PASSIVE")


def get_restart_remedy(channel: str) -> str:
    if unix_address(channel):
        return "restart the simulator"
    link = f"sudo ip link set {channel}"
    return f"run `{link} down && {link} up type can bitrate {BITRATE}`"


def check_interface(channel: str) -> Iterator[Finding]:
    try:
        command = ["ip", "-json", "-details", "link", "show", "dev", channel]
        (link,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    except FileNotFoundError:
        yield Finding("warning", channel, "its state cannot be read", "install iproute2")
        return
    except subprocess.CalledProcessError:
        yield describe_unavailable_bus(channel, "there is no such interface")
        return
    can = link.get("linkinfo", {}).get("info_data", {})  # a virtual interface has none
    state = can.get("state", "ERROR-ACTIVE")
    bitrate = can.get("bittiming", {}).get("bitrate", BITRATE)
    restart = get_restart_remedy(channel)
    if "UP" not in link["flags"]:
        yield Finding("failed", channel, "it is down", restart)
    elif state not in ("ERROR-ACTIVE", *DEGRADED_STATES) or bitrate != BITRATE:
        yield Finding("failed", channel, f"it is {state} at {bitrate} bit/s", restart)
    elif state in DEGRADED_STATES:
        detail = f"it is {state}, as after frames to an unpowered arm"
        yield Finding(
            "warning", channel, detail, f"if this persists, check the wiring and {restart}"
        )
    if can and link.get("txqlen", 0) > MAX_QUEUE_LENGTH:
        remedy = f"run `sudo ip link set {channel} txqueuelen 10`"
        yield Finding("warning", channel, f"it queues {link['txqlen']} frames", remedy)


def describe_unavailable_bus(channel: str, detail: str) -> Finding:
    if unix_address(channel):
        return Finding("failed", channel, detail, "start the simulator, or fix the name")
    if ports := list(_find_dfu_ports()):
        detail += f"; the device at USB port {', '.join(ports)} is in DFU mode ({DFU_USB_ID})"
        return Finding("failed", channel, detail, REPLUG_REMEDY)
    remedy = "plug its adapter in, and name it with deploy/80-rtcore-can.rules"
    return Finding("failed", channel, detail, remedy)


def _find_dfu_ports() -> Iterator[str]:
    for device in sorted(USB_DEVICES.glob("*")):
        with suppress(OSError):  # USB interfaces have no ids
            ids = ((device / name).read_text().strip() for name in ("idVendor", "idProduct"))
            if ":".join(ids) == DFU_USB_ID:
                yield device.name
