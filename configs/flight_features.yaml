# Features for a model of arrival delays. workflows/train_torch.py writes the input, and trains on this.
input:
  path: data/flights.vortex
steps:
  - filter: "arr_delay IS NOT NULL AND dep_delay IS NOT NULL"
  - derive:
      departed: "CAST(dep_delay / 60 AS FLOAT)"
      length: "CAST(ln(distance / 1000) AS FLOAT)"
      arrived: "CAST(arr_delay / 60 AS FLOAT)"
  - select: [departed, length, arrived]
output:
  path: out/flight_features
  format: vortex
