# The risks of the subjects that fit.yaml left out.
input:
  path: data/cohort.vortex
steps:
  - filter: "held_out"
  - predict: { model: model.json }
  - select: [subject, disease, true_risk, risk, lower, upper, marginal_risk]
output:
  path: out/risks
cluster:
  executor: local # one visit to a few rows is not worth a cluster's start
