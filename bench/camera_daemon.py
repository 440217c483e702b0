"""Runs `rtcore` and saves each frame's age on arrival: camera_daemon.py READING AGES_FILE ARGS...

With READING "in-process", the cameras are read on the daemon's own threads, as a baseline.
"""

import sys
import time

import numpy as np

from drivers.cameras import backends, reader
from rtcore.cli import main

reading, ages_file, *arguments = sys.argv[1:]
ages_s = []
read_frames = {
    "in-process": lambda name, device, config, _: backends.read_frames(name, device, config),
    "child": reader.capture_frames,
}[reading]


def record_ages(*source_arguments):
    for frame in read_frames(*source_arguments):
        ages_s.append(time.monotonic() - frame.time_s)
        yield frame


reader.capture_frames = record_ages
status = main(arguments)
np.save(ages_file, ages_s)
sys.exit(status)
