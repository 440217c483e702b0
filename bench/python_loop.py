"""An ordinary 100 Hz loop that prints when it woke: python_loop.py TICKS PRIORITY"""

import os
import sys
import time
from contextlib import suppress

ticks, priority = map(int, sys.argv[1:])
with suppress(OSError):  # priority 0, or no right to it
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
first, woke = time.monotonic(), []
for tick in range(1, ticks + 1):
    time.sleep(max(0, first + tick / 100 - time.monotonic()))
    woke.append(time.monotonic())
print(*woke, sep="\n")
