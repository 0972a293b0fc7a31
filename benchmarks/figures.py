"""What a benchmark reports, and how work is timed."""

import statistics
import time
from typing import NamedTuple

FAILED = "FAILED"  # in place of who did the work


class Figure(NamedTuple):
    work: str
    by: str
    value: float
    unit: str
    note: str = ""

    @property
    def number(self):
        decimals = 0 if self.value % 1 == 0 else sum(self.value < x for x in (10, 100))
        return f"{self.value:,.{decimals}f}"

    def __str__(self):
        return f"{self.work}, {self.by}: {self.number} {self.unit}  {self.note}".rstrip()


def milliseconds(device, work, repeats, warm_ups=1):
    """The median wall time until the device is idle. Freeing the result is not counted."""
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        result = work()
        device.synchronize()
        times.append(time.perf_counter() - start)
        del result
    return 1000 * statistics.median(times[warm_ups:])
