"""`tailrace.fit` on a synthetic biobank: its speed, its recovery of the truth, and its coverage.

Alone, `python benchmarks/fits.py [SECONDS]` measures the cpu backend on two cores, and gamfit if
that is installed, which gets that many seconds for a fit.
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pyarrow as pa
from figures import Figure, milliseconds
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

import tailrace
from tailrace.kernels.fit import launch

COMPONENTS = [f"pc{k}" for k in range(1, 19)]
MARGINAL, SLOPE = ["sex", "age", *COMPONENTS], ["sex", "age", *COMPONENTS[:8]]
# Each block's intercept and terms. With 6 for each spline, that makes 44 coefficients.
BETA = np.array([-2.3, 0.3, 0.02, *0.3 * (-0.7) ** np.arange(18)])
GAMMA = np.array([0.95, 0.1, -0.005, *0.15 * (-0.7) ** np.arange(8)])
# The rigid fit's index has this mean and standard deviation. The true splines meet the fit's
# constraints there, since otherwise the true slopes would be those of another convention.
INDEX = -1.21, 0.835
_T = np.linspace(-5.5, 5.5, 41)
# Neither lies in the fit's basis: they have other knots, and go on beyond its ends.
WARP = CubicSpline(_T, 0.25 * (np.cos(1.4 * _T) - np.exp(-0.98)))
LINK = CubicSpline(INDEX[0] + INDEX[1] * _T, 0.2 * _T * (_T**2 - 1.5) * np.exp(-(_T**2) / 2))
ROWS, FEW_ROWS, NEW_ROWS, FITS = 500_000, 20_000, 2_000, 200
GAMFIT_SECONDS = 15
SPAWNING, COVERAGE_PROCESSES = multiprocessing.get_context("spawn"), 6


def biobank(rows, seed, backend):
    """A table, and its rows' true risks."""
    rng = np.random.default_rng(seed)
    is_male, age, z = rng.random(rows) < 0.5, rng.uniform(40, 70, rows), rng.normal(size=rows)
    components = rng.normal(size=(len(COMPONENTS), rows))
    q, b = (
        t[0] + t[1] * is_male + t[2] * age + np.einsum("k,kn", t[3:], components[: len(t) - 3])
        for t in (BETA, GAMMA)
    )
    u = tailrace.calibrate(q, b, WARP, LINK, backend).to_host().intercept + b * z
    risk = ndtr(u + b * WARP(z.clip(*WARP.x[[0, -1]])) + LINK(u.clip(*LINK.x[[0, -1]])))
    sex = pa.array(["female", "male"]).take(is_male.astype(np.int8))
    columns = {"y": rng.random(rows) < risk, "z": z, "sex": sex, "age": age}
    return pa.table(columns | dict(zip(COMPONENTS, components, strict=True))), risk


def fitted(data, backend, knots=8):
    splines = {"score_warp": knots, "link_deviation": knots}
    return tailrace.fit(data, "y", "z", MARGINAL, SLOPE, backend=backend, **splines)


def measure(device, tables):
    command, backend = [sys.executable, __file__, str(GAMFIT_SECONDS), "--json"], device.backend
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as on_cpu,
        # Its processes start now, and have no work until the timing is over.
        SPAWNING.Pool(COVERAGE_PROCESSES, tailrace.device, [backend]) as pool,
    ):
        table = biobank(ROWS, 0, backend)[0]
        yield from speed(device, table)
        yield from through_cluster(device, table)
        fits = pool.map_async(functools.partial(one_of_many, backend), range(10, 10 + FITS), 1)
        yield from recovery(table, backend)
        yield from coverage(*zip(*fits.get(), strict=True))
        yield from (Figure(*json.loads(line)) for line in on_cpu.stdout)
    if on_cpu.returncode:
        raise RuntimeError("the fit on the cpu backend failed")


def speed(device, table):
    backend, passes, fit_pass = device.backend, {False: [], True: []}, launch.fit_pass

    def timed(device, point, columns, is_exact, weight_scale):
        start = time.perf_counter()
        found = fit_pass(device, point, columns, is_exact, weight_scale)
        if point.warp_width:
            passes[is_exact].append(len(columns[0]) / (time.perf_counter() - start))
        return found

    model = fitted(table, backend)
    with mock.patch.object(launch, "fit_pass", timed):
        taken = milliseconds(device, lambda: fitted(table, backend), 5, warm_ups=0)
    note = f"{len(model.coefficients)} coefficients, from host memory"
    yield Figure(f"fit of {ROWS:,} rows", "Tailrace", taken, "ms", note)
    for is_exact, work in ((True, "a Hessian pass"), (False, "a Fisher pass")):
        yield Figure(work, "Tailrace", statistics.median(passes[is_exact]) / 1e6, "M rows/s")
    predicting = milliseconds(device, lambda: model.predict(table), 3)
    yield Figure(f"prediction of {ROWS:,} rows", "Tailrace", predicting, "ms")
    large = biobank(10 * ROWS, 1, backend)[0]
    longer = milliseconds(device, lambda: fitted(large, backend), 1)
    note = f"{longer / taken:.1f} times as long"
    yield Figure(f"fit of {10 * ROWS:,} rows", "Tailrace", longer, "ms", note)


def through_cluster(device, table):
    held = tailrace.scan(table, backend=device.backend).persist()
    is_same = fitted(held, "auto").coefficients == fitted(table, device.backend).coefficients
    taken = milliseconds(device, lambda: fitted(held, "auto"), 3, warm_ups=0)
    note = "the same bits" if is_same else "OTHER BITS"
    yield Figure(f"fit of {ROWS:,} persisted rows", "Tailrace, on a cluster", taken, "ms", note)


def recovery(table, backend):
    new, risk = biobank(FEW_ROWS, 2, backend)
    model, work = fitted(table, backend), f"recovery from {ROWS:,} rows"
    for by, own in (("risk, both splines", model), ("risk, rigid", fitted(table, backend, 0))):
        error = risk_error(own.predict(new).to_arrow()["risk"], risk)
        yield Figure(work, by, error, "points", "root mean square error")
    z = np.linspace(-2.5, 2.5, 101)
    for by, own, true, x in (
        ("score warp", model.score_warp, WARP, z),
        ("link deviation", model.link_deviation, LINK, INDEX[0] + INDEX[1] * z),
    ):
        errors = 100 * abs(own(x) - true(x)) / np.ptp(true(x))
        typical = np.sqrt(np.average(errors**2, weights=np.exp(-z * z / 2)))
        note = f"root mean square; at most {errors.max():.0f}, at {z[errors.argmax()]:+.1f} SD"
        yield Figure(work, by, typical, "% of its range", note)
    errors = abs(standardised_errors(model))
    for by, own in (("marginal block", errors[: len(BETA)]), ("slope block", errors[len(BETA) :])):
        yield Figure(work, by, own.max(), "SE", f"largest of {len(own)} errors")


def one_of_many(backend, seed):
    """Its coefficients' errors, the share of new risks that it covers, and whether it converged."""
    new, risk = biobank(NEW_ROWS, 2, backend)
    model = fitted(biobank(FEW_ROWS, seed, backend)[0], backend)
    predicted = model.predict(new).to_arrow()
    lower, upper = (predicted[name].to_numpy() for name in ("lower", "upper"))
    return standardised_errors(model), np.mean((lower <= risk) & (risk <= upper)), model.converged


def coverage(errors, covered, converged):
    work, errors = f"95% intervals, {len(errors)} fits of {FEW_ROWS:,} rows", np.array(errors)
    for by, names, own in (
        ("marginal block", MARGINAL, errors[:, : len(BETA)]),
        ("slope block", SLOPE, errors[:, len(BETA) :]),
    ):
        shares, bias = 100 * (abs(own) < 1.96).mean(axis=0), own.mean(axis=0)
        worst = abs(bias).argmax()
        note = (
            f"{shares.min():.1f} to {shares.max():.1f} by term; "
            f"largest bias {bias[worst]:+.2f} SE, of {['the intercept', *names][worst]}"
        )
        yield Figure(work, by, shares.mean(), "% cover", note)
    yield Figure(
        work, "risk", 100 * np.mean(covered), "% cover", f"{sum(converged)} fits converged"
    )


def standardised_errors(model):
    true = np.append(BETA, GAMMA)
    found = model.coefficients[: len(true)]
    return (found["estimate"].to_numpy() - true) / found["std_error"].to_numpy()


def risk_error(predicted, risk):
    """In percentage points."""
    return 100 * float(np.sqrt(np.mean((np.asarray(predicted) - risk) ** 2)))


def on_two_cores(gamfit_seconds):
    table, (new, risk) = biobank(FEW_ROWS, 3, "cpu")[0], biobank(NEW_ROWS, 2, "cpu")
    fitted(new, "cpu")  # which compiles
    for knots, name in ((8, "both splines"), (0, "rigid")):
        work = f"{FEW_ROWS:,} rows on two cores, {name}"
        start, used = time.perf_counter(), time.process_time()
        model = fitted(table, "cpu", knots)
        seconds, used = time.perf_counter() - start, time.process_time() - used
        error = risk_error(model.predict(new)["risk"], risk)
        note = f"{used:.1f} s of CPU time; risk errs by {error:.2f} points"
        yield Figure(work, "Tailrace, cpu backend", seconds, "s", note)
        if importlib.util.find_spec("gamfit"):
            by = f"gamfit {importlib.metadata.version('gamfit')}"
            with SPAWNING.Pool(1) as pool:
                figure = Figure(work, by, gamfit_seconds, "s", "NOT FINISHED by then")
                with contextlib.suppress(multiprocessing.TimeoutError):
                    ending = pool.apply_async(by_gamfit, (table, new, risk, knots))
                    figure = Figure(work, by, *ending.get(gamfit_seconds))
            yield figure


def by_gamfit(table, new, risk, knots):
    import gamfit

    table, new = (own.to_pandas().astype({"y": float}) for own in (table, new))
    spline = [f"linkwiggle(internal_knots={knots})"] * bool(knots)
    start, used = time.perf_counter(), time.process_time()
    try:
        model = gamfit.fit(
            table,
            "y ~ " + " + ".join(MARGINAL + spline),
            family="bernoulli-marginal-slope",
            z_column="z",
            slope_formula=" + ".join(SLOPE + spline),
        )
    except Exception as error:
        return time.perf_counter() - start, "s", f"FAILED with {type(error).__name__}"
    seconds, used = time.perf_counter() - start, time.process_time() - used
    error = risk_error(model.predict(new), risk)
    return seconds, "s", f"{used:.1f} s of CPU time; risk errs by {error:.2f} points"


def keep_to_two_cores():
    """Starts this program again, since threads that libraries have started keep their cores."""
    if len(cores := sorted(os.sched_getaffinity(0))) > 2:
        os.sched_setaffinity(0, cores[-2:])
        os.execv(sys.executable, sys.orig_argv)


if __name__ == "__main__":
    keep_to_two_cores()
    for figure in on_two_cores(float(sys.argv[1]) if sys.argv[1:] else 300):
        print(json.dumps(figure) if "--json" in sys.argv else figure, flush=True)
