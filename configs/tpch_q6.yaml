# TPC-H query 6, the revenue that discounts gave away. workflows/tpch.py writes the input.
input:
  path: data/lineitem.vortex
steps:
  - filter: >-
      l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
      AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24
  - aggregate:
      values:
        revenue: "sum(l_extendedprice * l_discount)"
