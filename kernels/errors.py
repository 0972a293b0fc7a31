"""The errors that Tailrace raises on purpose."""


class TailraceError(Exception):
    """The base class of every error that Tailrace raises on purpose.

    >>> try:
    ...     tailrace.scan({"price": [3]}).select("prices")
    ... except tailrace.TailraceError as error:
    ...     print(error)
    steps.0.select: its input has no column 'prices'; did you mean 'price'?
    """


class UsageError(TailraceError, ValueError):
    """An argument or a job's configuration is wrong."""


class FileError(TailraceError):
    """A file is missing, unreadable, damaged or past a limit."""


class TransientError(FileError):
    """A read failed in a way that may pass, such as a dropped connection."""


class WriteError(FileError):
    """The output could not be written."""


class ClusterError(TailraceError):
    """The scheduler or the workers are missing, unfit or dying."""


class DataError(TailraceError):
    """A step met values that have no answer, such as a sum that overflows."""


class FunctionError(TailraceError):
    """A user's function raised, or returned something that is no table."""


class DeviceError(TailraceError):
    """A backend is unavailable, or its device refused some work."""


class CompileError(DeviceError):
    """Kernel source did not compile. The message carries the compiler's log."""


class DeviceLostError(DeviceError):
    """A fault has left the device unusable until its process ends."""


class DeviceMemoryError(DeviceError, MemoryError):
    """An allocation does not fit on the device."""


class Stopped(SystemExit):
    """A signal asked the command to stop. Unlike KeyboardInterrupt, click lets this pass."""


def require_choice(name: str, value: object, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise UsageError(f"{name} must be one of {', '.join(allowed)}; got {value!r}")
