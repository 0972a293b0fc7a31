# Wind chill at New York's airports in 2013, by a kernel of our own.
# workflows/wind_chill.py writes the input.
input:
  path: data/weather.vortex
steps:
  - kernel:
      source: wind_chill.cu
      name: wind_chill
      inputs: [temp, wind_speed]
      arguments: [3]
      outputs: { feels_like: float64, is_chilled: bool }
  - filter: "is_chilled"
  - aggregate:
      by: [origin]
      values: { hours: "count(*)", mean_drop: "avg(temp - feels_like)", coldest: "min(feels_like)" }
output:
  path: out/wind_chill
