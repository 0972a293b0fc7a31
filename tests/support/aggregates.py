"""An aggregate's three phases, without a job around them."""

import itertools

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.plan import plan_aggregation
from tailrace.kernels.runtime.backends import device_for


def aggregated(table, by, texts, backend, cuts=()):
    """Of the parts between the cuts, merged in two rounds."""
    table, named = pa.table(table), tuple((f"v{k}", text) for k, text in enumerate(texts))
    plan, device = plan_aggregation(tuple(by), named, table.schema), device_for(backend)
    parts = (table[a:b] for a, b in itertools.pairwise([0, *cuts, len(table)]))
    first, *rest = (phases.partial(plan, Table.from_arrow(device, part)) for part in parts)
    first = Table.from_arrow(device, first.to_arrow())  # as if it had been saved or sent
    merged = phases.merge(plan, [phases.merge(plan, rest), first]) if rest else first
    return phases.result(plan, merged).to_arrow()


def only_row(table, texts, backend, cuts=()):
    return list(aggregated(table, [], texts, backend, cuts).to_pylist()[0].values())
