"""What is remembered for one schema is never given for another."""

import pyarrow as pa

from tailrace.kernels.compute.plan_cache import cached_plan


def test_schemas_that_come_and_go_each_get_their_own_plan():
    made = []

    @cached_plan
    def plan(text, schema):
        made.append(text)
        return text, schema.names

    for k in range(1000):  # more than are kept, so that later ones take the addresses of earlier
        schema, equal = (pa.schema({f"c{k}": pa.int8()}) for _ in range(2))
        for text, given in [("a", schema), ("b", schema), ("a", schema), ("a", equal)]:
            assert plan(text, given) == (text, [f"c{k}"])
    assert made == ["a", "b"] * 1000
