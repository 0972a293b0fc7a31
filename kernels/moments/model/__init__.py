"""The marginal-slope probit model: its cells, and the calibration of its intercepts."""
