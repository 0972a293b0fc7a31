"""The steps that run a user's own code: a Python function, or a CUDA kernel."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.user_kernel import UserKernel, output_type
from tailrace.kernels.runtime.compile import sources, spelling
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import Step
from tailrace.pipeline.plan.user_function import UserFunction


@dataclass(frozen=True, eq=False)
class Map(Step):
    """Calls a user's function on each partition. No plan can know the schema that it gives."""

    name: ClassVar[str] = "map"
    sees_partitions: ClassVar[bool] = True
    function: UserFunction

    @classmethod
    def from_options(cls, options: config.MapOptions, folder: Path) -> Self:
        return cls(UserFunction(options.function, folder))

    @property
    def digest(self) -> str:
        return self.function.digest()

    def schema(self, given: pa.Schema) -> None:
        return None

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(given.names)

    def apply(self, table: Table) -> Table:
        return self.function(table)


@dataclass(frozen=True, eq=False)
class Kernel(Step):
    """Adds the columns that a user's CUDA kernel computes."""

    name: ClassVar[str] = "kernel"
    keeps_count: ClassVar[bool] = True
    sees_partitions: ClassVar[bool] = True
    kernel: UserKernel

    @classmethod
    def from_options(cls, options: config.KernelOptions, folder: Path) -> Self:
        source = sources.load_users(folder / os.path.expanduser(options.source))
        kernel = UserKernel(
            spelling.with_constants(source, options.constants),
            options.name,
            tuple(options.template),
            tuple(options.inputs),
            tuple(options.arguments),
            tuple(pa.field(name, output_type(text)) for name, text in options.outputs.items()),
            options.block,
            options.shared,
        )
        return cls(kernel)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.kernel.source.encode()).hexdigest()

    def schema(self, given: pa.Schema) -> pa.Schema:
        return self.kernel.schema(given)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | set(self.kernel.inputs)

    def apply(self, table: Table) -> Table:
        return self.kernel.apply(table)

    def unchanged(self, names: set[str]) -> set[str]:
        return names - {field.name for field in self.kernel.outputs}
