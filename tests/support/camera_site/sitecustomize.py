"""Makes a capture process search the mock device directory instead of /dev."""

import os
from pathlib import Path

from drivers.cameras import v4l2

v4l2.DEVICE_DIRECTORY = Path(os.environ["MOCK_DEVICE_DIRECTORY"])
