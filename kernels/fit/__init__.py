"""Fitting the marginal-slope probit model. docs/fit.md describes the model and the method."""
