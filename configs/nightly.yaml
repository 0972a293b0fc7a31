# Where New York's aircraft ended their days in 2013, and how late. workflows/nightly.py writes the inputs.
input:
  path: data/flights # folders such as month=1
steps:
  - filter: tailnum IS NOT NULL AND arr_delay IS NOT NULL
  - derive:
      aircraft: upper(trim(tailnum))
      route: origin || '-' || dest
      date: make_date(year, month, day)
      left_at: time_hour + INTERVAL (minute + dep_delay) MINUTE
  - join:
      input: { path: data/planes.csv }
      steps:
        - derive:
            maker: lower(split_part(manufacturer, ' ', 1))
        - select: [tailnum, maker, seats]
      on: { aircraft: tailnum }
      how: left
  - join:
      input: { path: data/airports.csv, csv: { null_values: [NA] } }
      steps:
        - derive:
            zone: replace(split_part(tzone, '/', 2), '_', ' ')
      on: { dest: faa }
  # Each aircraft's last flight of each day.
  - distinct:
      by: [aircraft, date]
      order: [left_at DESC, flight]
  - aggregate:
      by: [month, zone]
      values:
        nights: count(*)
        fleet: count(DISTINCT aircraft)
        routes: count(DISTINCT route)
        makers: count(DISTINCT coalesce(maker, 'unknown'))
        median_delay: median(arr_delay)
        bad_delay: quantile_cont(arr_delay, 0.9)
        share_after_nine: >-
          count(*) FILTER (hour(left_at AT TIME ZONE 'America/New_York') >= 21) / count(*)
        seats: sum(seats)
  - sort: [month, nights DESC, zone]
output:
  path: out/nightly
  partition_by: month
