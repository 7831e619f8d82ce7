"""The changes worth trying, and the search for a better rate."""

from collections.abc import Iterator

import numpy as np

from gdlab import curvature
from gdlab.diagnosis.case import Case
from gdlab.diagnosis.changes import Changes, rate_change, rounded
from gdlab.diagnosis.finding import Finding
from gdlab.diagnosis.subject import Subject
from gdlab.diagnosis.trials import Trial, best_of, without_steps
from gdlab.optimizers import ScaledLBFGS

MOST_DECADES = 30


def search_rate(case: Case, stride: float, factor: float | None = None) -> Trial | None:
    """The best probe on one side of the run's rate: by strides while it pays, then a finer look."""
    if not case.optimizer.has_rate:
        return None
    best, best_factor, factor = None, 1.0, float(factor or stride)
    for _ in range(MOST_DECADES):
        trial = case.trials.probe(rate_change(case.optimizer, factor))
        if trial is None or (best and trial.rank > best.rank):
            break
        if stride > 1 and trial.status == "diverged":
            best_factor = best_factor if best else factor
            break
        if trial.is_healthy:
            best, best_factor = trial, factor
        factor *= stride
    finer = [f for f in (best_factor * 3, best_factor / 3) if np.log(f) * np.log(stride) > 0.5]
    best = best_of([best, *(case.trials.probe(rate_change(case.optimizer, f)) for f in finer)])
    return best if best and best.is_healthy else None


def gentler_steps(case: Case) -> Iterator[Changes]:
    """A lower rate; and for training, where the rate is worth keeping, warm-up and clipping."""
    edge = case.first_edge
    guess = edge / 2 / case.lr if np.isfinite(edge) and edge <= 1.5 * case.lr else None
    if guess and case.is_quadratic and case.is_solved_exactly:
        yield rate_change(case.optimizer, guess)
        return
    lower = search_rate(case, 0.1, guess)
    others = (
        list(_warmup_and_clip(case, lower)) if not case.is_solved_exactly or lower is None else []
    )
    probes = [lower, *map(case.trials.probe, others)]
    for probe in sorted(filter(None, probes), key=lambda probe: probe.rank):
        if probe.is_healthy:
            yield without_steps(probe)
    if case.optimizer.has_rate:  # A failure that comes late is beyond the probes.
        yield from (rate_change(case.optimizer, factor) for factor in (0.1, 0.01))


def _warmup_and_clip(case: Case, lower: Trial | None) -> Iterator[Changes]:
    optimizer = case.optimizer
    if optimizer.has_rate and optimizer.lr_scale is None:
        yield {"warmup": max(10, int(rounded(case.trials.length / 10)))}
    length = float(np.linalg.norm(case.first_gradient.astype(float)))
    if optimizer.has_rate and optimizer.clip is None and 0 < length < np.inf:
        yield {"clip": rounded(length)}  # Only against gradients that grow later.
        if lower:  # So that the first step is no longer than at the rate that was stable.
            factor = lower.changes.get("lr_factor") or lower.changes["lr"] / case.lr
            yield {"clip": rounded(length * factor)}


def better_conditioned(case: Case) -> Iterator[Changes]:
    """Ways to cope with curvatures far apart, the one closest to the user's own setup first."""
    yield from scaled_columns(case)
    if not case.is_solved_exactly:
        if case.method:
            yield from ({"optimizer": "adam", "lr": lr} for lr in (0.01, 0.001))
        return
    spectrum = case.first_spectrum
    if case.method and case.is_quadratic and spectrum and spectrum.condition_number < 1e7:
        # A little inside the theory's best, which lies right at the edge.
        lr, beta = curvature.fastest("momentum", spectrum.bottom / 1.2, spectrum.top * 1.2)
        beta = float(f"{1 - rounded(1 - float(beta), 2):.12g}")
        yield {"optimizer": "momentum", "lr": rounded(float(lr), 2), "beta": beta}
    elif case.method == "descent" and np.isfinite(edge := case.edge(spectrum)):
        lr = min(case.lr, edge / 2, case.last_edge / 2 if case.run.is_healthy else edge)
        yield {"optimizer": "momentum", "lr": rounded(lr), "beta": 0.9}
    if not isinstance(case.optimizer, ScaledLBFGS):
        yield {"optimizer": "lbfgs"}


def with_arrival(case: Case, finding: Finding) -> Finding:
    """If a better rate is not enough, the finding with a fix that goes further."""
    fix, reason = finding.fix, finding.reason
    if fix and (fix.has_arrived or not case.is_solved_exactly):
        return finding
    other = case.first_fix(better_conditioned(case))
    if not other or (fix and not other.has_arrived):
        return finding
    if fix:
        reason += f" {fix.in_words().removesuffix('.')}, and is still on its way."
    return Finding(finding.cause, reason, other)


def scaled_columns(case: Case) -> Iterator[Changes]:
    """For a table that was fitted with `scale=False`, and suffers from it."""
    scaling = getattr(case.problem, "scaling", None)
    blame = curvature.blame(case.problem) if scaling and not scaling.scale else None
    if not (blame and blame.scaling_helps):
        return
    scaled: Changes = {"scale": True}
    if case.method and (probe := case.trials.run(scaled, steps=0)):
        edge = case.edge(Case(probe.outcome).first_spectrum)
        if np.isfinite(edge):
            yield scaled | {"lr": rounded(edge / (2 if case.is_solved_exactly else 10))}
    yield scaled


def nearby_starts(case: Subject, direction: np.ndarray | None = None) -> Iterator[Changes]:
    """Starts a little and a good way off the run's: along `direction`, or at random."""
    if direction is None:
        direction = np.random.default_rng(0).normal(size=case.x0.size)
    else:
        direction = direction / direction[np.abs(direction).argmax()]
    sizes = np.where(case.x0, np.abs(case.x0), 1)
    for distance in (0.1, -0.1, 1):
        start = case.x0 + distance * sizes * direction
        yield {"start": [rounded(value, 3) + 0.0 for value in start]}
