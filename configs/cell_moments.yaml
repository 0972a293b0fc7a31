# Moments up to degree 21, enough for fourth derivatives, for a batch of cells.
# workflows/cell_moments.py writes the input.
input:
  path: data/cells-*.vortex
steps:
  - moments: { max_degree: 21 }
output:
  path: out/cell_moments
