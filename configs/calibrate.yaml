# Each subject's intercept in a marginal-slope probit model. workflows/calibrate.py writes the input.
# A spline's coefficients are a PPoly's `c`: a row per power, highest first, and a column per interval.
input:
  path: data/biobank.vortex
steps:
  - calibrate:
      q: q
      b: b
      score_warp:
        knots: [-2.25, -1.75, -1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 1.75, 2.25]
        coefficients:
          - [-0.08, -0.2, -0.24, 0.08, 0.32, 0.28, -0.28, -0.32, -0.2]
          - [0.16, 0.18, 0.1, -0.18, -0.26, -0.08, 0.34, 0.22, 0.0]
          - [0.0, 0.1, 0.13, 0.05, -0.07, -0.09, 0.04, 0.17, 0.15]
          - [-0.12, -0.09, -0.02, 0.04, 0.03, -0.03, -0.06, 0.01, 0.11]
      link_deviation:
        knots: [-3.5, -3.0, -2.5, -2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0]
        coefficients:
          - [0.16, 0.2, 0.16, 0.08, -0.2, -0.24, -0.12, 0.32, 0.2]
          - [-0.24, -0.18, -0.06, 0.06, 0.24, 0.16, -0.02, -0.3, -0.08]
          - [0.0, -0.12, -0.15, -0.09, 0.03, 0.12, 0.1, -0.01, -0.07]
          - [0.14, 0.1, 0.02, -0.05, -0.07, -0.02, 0.05, 0.08, 0.04]
output:
  path: out/calibrate
