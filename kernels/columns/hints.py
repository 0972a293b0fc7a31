"""Types of the arguments and results that several public calls share, for editors to show."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import cupy
    from scipy.interpolate import BSpline


class ArrowStream(Protocol):
    """Anything that exports an Arrow stream, such as a PyArrow table or a DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Tensor(Protocol):
    """Anything that exports DLPack, such as a PyTorch tensor, a CuPy array or a column."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


class PiecewisePolynomial(Protocol):
    """Anything with the knots `x` and coefficients `c` of SciPy's PPoly, such as a CubicSpline."""

    @property
    def x(self) -> ArrayLike: ...

    @property
    def c(self) -> ArrayLike: ...


# The literals let an editor offer the choices, and `str` admits a value that is only known later.
Backend: TypeAlias = Literal["auto", "cuda", "cpu", "emulate"] | str
Compression: TypeAlias = Literal["snappy", "zstd", "none"] | str
Values: TypeAlias = ArrayLike | Tensor
TableLike: TypeAlias = ArrowStream | Mapping[str, Any]
SplineLike: TypeAlias = "BSpline | PiecewisePolynomial | Mapping[str, ArrayLike]"
BackendArray: TypeAlias = "NDArray[Any] | cupy.ndarray"
