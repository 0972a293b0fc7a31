# TPC-H query 1, the pricing summary. workflows/tpch.py writes the input.
input:
  path: data/lineitem.vortex
steps:
  - filter: "l_shipdate <= DATE '1998-09-02'"
  - derive:
      discounted: "l_extendedprice * (1 - l_discount)"
  - aggregate:
      by: [l_returnflag, l_linestatus]
      values:
        sum_qty: "sum(l_quantity)"
        sum_base_price: "sum(l_extendedprice)"
        sum_disc_price: "sum(discounted)"
        sum_charge: "sum(discounted * (1 + l_tax))"
        avg_qty: "avg(l_quantity)"
        avg_price: "avg(l_extendedprice)"
        avg_disc: "avg(l_discount)"
        count_order: "count(*)"
