import statistics
import time


def median_seconds(device, work, repeats):
    """Wall time until the device is idle. Freeing the result is not counted."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = work()
        device.synchronize()
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times[1:])
