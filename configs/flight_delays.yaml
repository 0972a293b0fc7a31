# Arrival delays of the 2013 New York flights, by carrier. workflows/flight_delays.py writes the input.
params:
  minutes: 15 # a flight is late after this many; --param minutes=30 changes it
input:
  path: data/flights.vortex
steps:
  - filter: "arr_delay IS NOT NULL"
  - aggregate:
      by: [carrier]
      values:
        flights: "count(*)"
        late: "sum(CASE WHEN arr_delay > $minutes THEN 1 ELSE 0 END)"
        mean_delay: "avg(arr_delay)"
        worst_delay: "max(arr_delay)"
  - derive:
      percent_late: "round(100 * late / flights, 1)"
output:
  path: out/flight_delays
  format: csv
