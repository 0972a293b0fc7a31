"""A step with a side, in a module that workers can import."""

from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.pipeline.plan.step import Step


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """Replaces `k` by the value in that row of a side table."""

    name = "lookup"
    side_names = ("values",)
    values: object = None

    @classmethod
    def from_options(cls, options, folder):
        return cls()

    def schema(self, given):
        return pa.schema({"k": pa.int64()})

    def needs(self, given, wanted):
        return {"k"}

    def with_sides(self, tables):
        return replace(self, values=tables["values"])

    def apply(self, table):
        found = self.values.to_arrow()["v"].take(table["k"].to_arrow())
        return type(table).from_arrow(table.device, pa.table({"k": found}))
