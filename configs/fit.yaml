# Fits the risk of a disease from a polygenic score. workflows/fit.py writes the input.
# The output is the table of coefficients, and predict.yaml uses the saved model.
input:
  path: data/cohort.vortex
steps:
  - filter: "not held_out"
  - fit:
      outcome: disease
      score: prs
      marginal: [sex, s(age), pc1]
      slope: [pc1]
      save: model.json
output:
  path: out/coefficients
