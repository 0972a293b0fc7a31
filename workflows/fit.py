"""Fit a synthetic biobank through a cluster, then predict the subjects that were held out.

python workflows/fit.py DIR [BACKEND]
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from example_data import install_example
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

import tailrace


def cohort(subjects: int, backend: str) -> pa.Table:
    """Risk levels off with age, the score weakens along pc1, and both splines are at work."""
    rng = np.random.default_rng(0)
    is_male, age = rng.random(subjects) < 0.5, rng.uniform(40, 80, subjects)
    pc1, prs = rng.normal(size=(2, subjects))
    q, b = -1.3 + 0.3 * is_male + 0.5 * np.tanh((age - 55) / 10) + 0.3 * pc1, 0.7 - 0.2 * pc1
    t = np.linspace(-5, 5, 21)
    warp = CubicSpline(t, 0.25 * np.cos(1.4 * t) - 0.094)
    link = CubicSpline(t - 1.2, 0.2 * t * (t**2 - 1.5) * np.exp(-(t**2) / 2))
    u = tailrace.calibrate(q, b, warp, link, backend).to_host().intercept + b * prs
    risk = ndtr(u + b * warp(prs.clip(-5, 5)) + link(u.clip(-6.2, 3.8)))
    return pa.table(
        {
            "subject": np.arange(subjects),
            "held_out": rng.random(subjects) < 0.2,
            "disease": rng.random(subjects) < risk,
            "true_risk": risk,
            "prs": prs,
            "sex": np.where(is_male, "male", "female"),
            "age": pa.array(age, mask=rng.random(subjects) < 0.01),
            "pc1": pc1,
        }
    )


def main(folder: str, backend: str = "auto", subjects: int = 200_000) -> pa.Table:
    place, chosen = Path(folder), {"cluster.backend": backend}
    data = {"cohort.vortex": cohort(subjects, backend)}
    fitting = install_example("fit.yaml", place, data, "predict.yaml")
    tailrace.run(fitting, overrides=chosen, overwrite=True)
    model = tailrace.load_model(place / "model.json")
    print(model.summary())
    if importlib.util.find_spec("matplotlib"):
        model.plot().savefig(place / "splines.png")

    predicted = tailrace.run(place / "predict.yaml", overrides=chosen, overwrite=True).to_arrow()
    known = predicted.drop_null()
    risk, lower, upper, true = (
        known[k].to_numpy() for k in ("risk", "lower", "upper", "true_risk")
    )
    error = np.sqrt(np.mean((risk - true) ** 2))
    covered = np.mean((lower <= true) & (true <= upper))
    print(f"\n{len(known):,} held-out risks err by {error:.4f}; intervals cover {covered:.0%}")
    return predicted


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2] if len(sys.argv) == 3 else "auto")
