"""Small samples for `tailrace.fit`."""

import numpy as np
from scipy.special import ndtr

import tailrace

RIGID = {"score_warp": 0, "link_deviation": 0}


def cohort(rows, seed=0, **replaced):
    """The risk bends with the score and with age."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    age, site = rng.uniform(40, 80, rows), rng.choice(["north", "east", "west"], rows)
    z = replaced.get("z", z)
    index = -0.6 + 0.4 * x + 0.3 * (site == "west") + age_effect(age)
    y = rng.random(rows) < ndtr(index + (0.7 + 0.2 * x) * (z + 0.25 * np.cos(1.4 * z)))
    return {"y": y, "z": z, "x": x, "age": age, "site": site} | replaced


def age_effect(age):
    return 0.5 * np.sin((age - 60) / 7)


def fit(data, marginal=("x", "site"), slope=("x",), backend="cpu", **options):
    return tailrace.fit(data, "y", "z", marginal, slope, backend=backend, **options)


def estimates(model):
    return model.coefficients["estimate"].to_numpy()


def predicted(model, data, **options):
    table = model.predict(data, **options).to_arrow()
    return [table[name].to_numpy() for name in ("risk", "lower", "upper", "marginal_risk")]
