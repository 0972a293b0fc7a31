# Decode cells from a Vortex file and integrate each one. With no `output`, the first rows are printed.
input:
  path: data/demo.vortex # relative to this file
steps:
  - moments: { max_degree: 9 } # adds m0 to m9 and status
  - select: [subject, left, right, m0, m1, m2, status]
cluster:
  backend: auto # a worker per GPU; the CPU if there is none
