# Each subject's moments and value, summed over its cells. workflows/subject_moments.py writes the input.
input:
  path: data/subjects-*.vortex
steps:
  - moments: { max_degree: 2, value: true }
  - aggregate:
      by: [subject]
      values:
        m0: "sum(m0)"
        m1: "sum(m1)"
        m2: "sum(m2)"
        value: "sum(value)"
        worst_status: "max(status)"
output:
  path: out/subject_moments
  format: vortex
