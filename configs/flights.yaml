# Decode the 2013 New York flights table and write it as Parquet.
# workflows/flights.py writes the input.
input:
  path: data/flights.vortex
output:
  path: out/flights
