"""Advice that one would follow, at a cost that goes by the work and not by the rows."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd
from gdlab import cli, curvature, execute
from gdlab.core.arrays import count_rows
from gdlab.diagnosis.trials import Trials
from gdlab.verbs import clock, effort, sampling
from gdlab.verbs.compare import race as racing
from gdlab.verbs.fit import table_problem
from gdlab.verbs.scores import Scores
from gdlab.verbs.tune.courses import DECAYS, Learned, Shape
from gdlab.verbs.tune.ledger import Ledger
from gdlab.verbs.tune.space import search_space

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
Y = X @ [1, -1, 2] + RANDOM.normal(size=400)
NOISY = {"steps": 320, "batch_size": 4}


def squared_error(w, X, y):
    return jnp.mean((X @ w - y) ** 2)


LINE = gd.Problem(squared_error, np.zeros(3), (X, Y))


@pytest.fixture
def costly(monkeypatch):
    """Every run counts as one of a large network."""
    monkeypatch.setattr(effort.Effort, "of", classmethod(lambda cls, job: cls(2, 1)))


@pytest.fixture
def ticking(monkeypatch):
    """Time is a hundredth of a second for each step that any run takes."""
    taken, run = [0], execute.run

    def counted(job, *arguments, **keywords):
        outcome = run(job, *arguments, **keywords)
        taken[0] += outcome.steps.sum()
        outcome.seconds = outcome.steps.sum() / 100
        return outcome

    monkeypatch.setattr(execute, "run", counted)
    monkeypatch.setattr(clock, "now", lambda: taken[0] / 100)
    return clock.now


def test_a_tuned_network_holds_on_rows_that_it_never_saw():
    table = pytest.importorskip("sklearn.datasets").load_diabetes(as_frame=True).frame
    seen, unseen = table[:350], table[350:]
    tuning = gd.tune(table_problem(seen, "target", model="mlp"), gd.Adam)
    assert tuning.measure == "validation_loss" and "70 held out" in repr(tuning)
    model = gd.fit(seen, "target", model="mlp", optimizer=tuning.best.optimizer)
    assert np.mean((model.predict(unseen) - unseen.target) ** 2) < 0.55 * unseen.target.var()


def test_rows_are_held_out_unless_the_user_says_otherwise(tmp_path):
    network = gd.mlp(X[:60], Y[:60], hidden=(2,))
    rival, how = [gd.SGD(0.1)], {"steps": 5, "seeds": 2}
    race = gd.compare(network, rival, **how)
    loaded = gd.load(race.save(tmp_path / "race.gdlab"), network)
    assert race.problem.rows == loaded.problem.rows == 48
    assert loaded.sweeps["SGD"][0].resume(1).loss == race.sweeps["SGD"][0].resume(1).loss
    assert gd.compare(network, rival, holdout=0.5, **how).problem.rows == 30
    assert gd.compare(network, rival, holdout=0, **how).measure == "loss"
    for problem, share in [(LINE, 0.2), (network, 1), (network, "0.2")]:
        with pytest.raises(gd.InputError, match="holdout"):
            gd.tune(problem, gd.SGD, holdout=share)


def test_classes_that_all_can_separate_get_ordinary_settings_and_a_tie():
    kinds = np.arange(300) % 3
    race = gd.compare(gd.mlp(X[:300] + 8 * np.eye(3)[kinds], kinds), [gd.SGD, gd.Adam], seeds=3)
    sgd, adam = (runs.optimizer for runs in race.sweeps.values())
    assert (adam.b1, adam.b2) == (0.9, 0.999) and 1e-4 < adam.lr < 0.05 and 0.005 < sgd.lr < 2
    assert race.winners == ["SGD", "Adam"]
    assert (race.table.validation_accuracy > 0.98).all() and "validation accuracy" in repr(race)


def test_a_lucky_swing_at_the_edge_does_not_beat_a_rate_that_converges():
    flukes = 0
    for seed in range(3):
        table = dict(zip("abcy", [*X[:200].T, Y[:200]], strict=True))
        problem = table_problem(table, "y", holdout=0.2, seed=seed)
        tuning = gd.tune(problem, gd.SGD)
        assert tuning.best.status == "converged"
        assert tuning.best.optimizer.lr < 0.8 * gd.explain(problem).max_lr
        flukes += tuning.table.score.min() < 0.999 * tuning.table.score[0]
    assert flukes


@pytest.mark.parametrize(
    ("problem", "rivals", "how", "figure"),
    [
        (gd.problems.himmelblau(), [gd.SGD(0.005), gd.SGD(0.015)], {}, "gradients to converge"),
        (gd.problems.himmelblau(), [gd.SGD(1e-4), gd.SGD(0.015)], {}, "loss"),
        (LINE, [gd.SGD(0.01), gd.SGD(0.1)], {"target_loss": 2}, "gradients to the goal"),
        (
            gd.Problem(lambda x: x**4, 1.0),
            [gd.SGD(0.1), gd.SGD(0.01)],
            {"starts": [1, *np.geomspace(3, 6, 19)]},
            "diverged",
        ),
    ],
)
def test_the_standings_lead_with_what_decided(problem, rivals, how, figure):
    race = gd.compare(problem, rivals, steps=300, **how)
    assert race.summary().tables[""].columns[2] == figure and figure in race.message
    assert race.table[race.decided_by].idxmin() == race.table["rank"].idxmin() == 1


@pytest.mark.parametrize("steps", [20, 1000])
def test_no_winner_by_loss_where_there_is_no_minimum(steps):
    saddle = gd.problems.saddle().starting_at([1, 0.001])
    rivals = [gd.SGD(0.01), gd.Adam(0.01)]
    race = gd.compare(saddle, rivals, steps=steps)
    assert race.winners == [] and "no minimum" in race.message and "rank" not in repr(race)
    assert gd.compare(saddle, rivals, target_loss=-1).winners == ["Adam"]


def test_costly_runs_are_few_and_do_not_favour_the_fast_starter(costly):
    tuning = gd.tune(LINE, gd.SGD, **NOISY)
    assert (tuning.table.steps * tuning.table.runs).sum() < 11 * NOISY["steps"]
    assert "dropped" in set(tuning.table.status)
    rates = gd.SGD(np.geomspace(1e-3, 1, 31))
    full, short = (gd.sweep(LINE, rates, batch_size=4, steps=n).table for n in (320, 20))
    assert tuning.best.loss < 1.02 * full.loss.min()
    assert tuning.best.optimizer.lr < short.lr[short.loss.idxmin()] / 3


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_costly_runs_find_a_rate_far_from_the_usual(costly, scale):
    problem = gd.Problem(lambda w, X, y: scale * squared_error(w, X, y), np.zeros(3), (X, Y))
    assert gd.tune(problem, gd.SGD, **NOISY).best.loss < 1.15 * scale


def test_costly_runs_search_several_hyperparameters_within_limits(costly):
    bowl = gd.problems.quadratic(100, dimension=5)
    plain = gd.tune(bowl, gd.Momentum(1.0, beta=0.9), steps=60)
    assert gd.tune(bowl, gd.Momentum, steps=60).best.loss < plain.best.loss / 10
    assert gd.tune(bowl, gd.SGD, steps=60, lr=(1e-5, 1e-3)).best.optimizer.lr == 1e-3


def test_no_answer_passes_over_all_of_many_rows(monkeypatch):
    monkeypatch.setattr(execute.job, "SAMPLE_WORK", 0)
    monkeypatch.setattr(sampling, "CHEAP_WORK", 1)
    monkeypatch.setattr(racing, "CHEAP_CURVE", 0)
    seen, at_points = [], execute.score._at_points

    def watched(measure, objective, *rest):
        seen.append(count_rows(objective.rows))
        return at_points(measure, objective, *rest)

    monkeypatch.setattr(execute.score, "_at_points", watched)
    problem = gd.Problem(squared_error, np.zeros(3), (np.tile(X, (50, 1)), np.tile(Y, 50)))
    tuning = gd.tune(problem, gd.SGD, rounds=4, **NOISY)
    race = gd.compare(problem, [gd.SGD(0.01), gd.SGD(1e-4)], seeds=3, **NOISY)
    assert "fixed 512" in repr(tuning) and "fixed 512" in repr(race) and max(seen) == 512
    assert race.table.steps_to_target[0] < 320 and race.curves.step.max() == 320
    assert "sample of 1,024 rows" in repr(gd.explain(problem, at=tuning.best))
    assert tuning.best.loss == pytest.approx(np.mean((X @ tuning.best.x - Y) ** 2))


def test_a_dead_or_slow_network_is_not_checked_on_all_its_rows(monkeypatch):
    monkeypatch.setattr(execute.job, "SAMPLE_WORK", 0)
    monkeypatch.setattr(curvature, "Verifier", None)
    network = gd.mlp(np.tile(X, (50, 1)), np.tile(Y, 50), hidden=(400,))
    runs = gd.sweep(network, gd.SGD([0, 1e-12]), steps=5, batch_size=4)
    assert list(runs.table.status) == ["stalled", "unfinished"]


def test_a_large_logistic_run_is_diagnosed_without_solving_it(monkeypatch):
    random = np.random.default_rng(0)
    y = random.integers(5, size=20_000)
    X = 0.5 * random.normal(size=(5, 8))[y] + random.normal(size=(len(y), 8))
    run = gd.minimize(gd.logistic(X, y), gd.Adam(0.01), steps=200, batch_size=128)
    tried, execute = [], Trials.execute

    def noted(trials, job, after=None):
        tried.append(job)
        return execute(trials, job, after)

    monkeypatch.setattr(Trials, "execute", noted)
    assert "no higher rate does clearly better" in repr(run.diagnose())
    assert tried and all(job.has_batches for job in tried)


def test_a_check_that_could_not_be_afforded_is_not_claimed(monkeypatch):
    monkeypatch.setattr(Trials, "left", 0)
    said = repr(gd.minimize(gd.problems.rosenbrock(), gd.Adam(0.01), steps=50).diagnose())
    assert "Checked: " in said and "no higher rate" not in said


def test_the_sampled_top_eigenvalue_is_near_the_full_one(monkeypatch):
    rows = RANDOM.normal(size=(6000, 20))
    network = gd.mlp(rows, np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2], hidden=(80,))
    run = gd.minimize(network, gd.Adam(0.01), steps=200, batch_size=32)
    full = gd.explain(network, at=run)
    monkeypatch.setattr(sampling, "CHEAP_WORK", 1)
    sampled = gd.explain(network, at=run)
    assert (full.sampled_rows, sampled.sampled_rows) == (None, 1024)
    assert sampled.max_lr == pytest.approx(full.max_lr, rel=0.1)
    assert sampled.adaptive_max_lr == pytest.approx(full.adaptive_max_lr, rel=0.1)


def test_a_loss_that_is_no_mean_is_explained_on_all_its_rows(monkeypatch):
    monkeypatch.setattr(sampling, "CHEAP_WORK", 1)
    monkeypatch.setattr(sampling, "FEWEST_ROWS", 50)
    top = np.linalg.eigvalsh(2 * X.T @ X)[-1]
    for loss in (
        lambda w, X, y: jnp.sum((X @ w - y) ** 2),
        lambda w, X, y: np.ones(400) @ (X @ w - y) ** 2,
    ):
        found = gd.explain(gd.Problem(loss, np.zeros(3), (X, Y)))
        assert found.sampled_rows is None and found.eigenvalues[-1] == pytest.approx(top)


def test_tune_stops_in_time_with_the_best_so_far(costly, ticking):
    tuning = gd.tune(LINE, gd.SGD, seconds=5, **NOISY)
    assert ticking() < 9 and tuning.best.steps == 320 and "Time ran out" in repr(tuning)
    hurried = gd.tune(LINE, gd.SGD, seconds=0.1, schedule=True, **NOISY)
    assert hurried.best.loss < 2 and "runs of only 20 steps" in repr(hurried)


def test_compare_shares_its_time_and_takes_the_seeds_that_fit(costly, ticking):
    race = gd.compare(LINE, [gd.SGD, gd.Adam, gd.SGD(1e-5)], seconds=120, seeds=50, **NOISY)
    assert ticking() < 120 and "time only" in repr(race)
    (count,) = {len(runs) for runs in race.sweeps.values()}
    assert 1 < count < 50 and race.table["rank"][2] == 3


def test_a_budget_that_cannot_fit_is_cut_for_all_alike(monkeypatch):
    monkeypatch.setattr(clock, "now", itertools.count(step=0.2).__next__)
    how = {"steps": 2_000_000_000, "batch_size": 4, "seconds": 1}
    race = gd.compare(LINE, [gd.SGD(0.01), gd.SGD(1e-3)], **how)
    assert race.table.steps.nunique() == 1 and race.table.steps[0] < how["steps"]
    assert race.curves.step.nunique() > 50


def test_a_race_says_whose_tuning_was_cut_short(costly, ticking):
    race = gd.compare(LINE, [gd.SGD, gd.Adam(0.1)], seconds=5, **NOISY)
    assert "Time ran out in tuning SGD," in repr(race)


def test_a_fluke_among_poor_neighbours_does_not_win():
    tried = {0.01: 0.11, 0.02: 0.1, 0.025: 0.102, 0.08: 0.2, 0.085: 0.088, 0.09: 0.17, 0.1: np.inf}
    job = execute.Job(LINE, gd.SGD(list(tried)), execute.Settings(**NOISY), seeds=[0])
    losses = np.array([*tried.values()])[:, None]
    scores = dataclasses.replace(Scores.of(execute.run(job), 7), score=losses, loss=losses)
    points = np.log10([*tried])[:, None]
    ledger = Ledger(search_space(gd.SGD, {}, 320), job, points, scores, np.ones(7), {})
    assert 10 ** points[ledger.best, 0] < 0.03


@pytest.mark.parametrize("seconds", [0, -1, "3", np.nan, True])
def test_seconds_must_be_positive(seconds):
    with pytest.raises(gd.InputError, match="seconds"):
        gd.tune(LINE, gd.SGD, seconds=seconds)


def test_an_interrupt_in_a_race_keeps_the_tuning_under_way():
    def interrupted_in(name):
        def watch(fraction, label):
            if label.startswith(name) and "round 3" in label:
                raise KeyboardInterrupt

        with execute.progress.watch(watch), pytest.raises(KeyboardInterrupt) as caught:
            gd.compare(LINE, {"first": gd.SGD, "second": gd.SGD}, steps=10)
        return caught.value.result

    assert interrupted_in("first").runs == 32
    race = interrupted_in("second")
    assert race.table.optimizer.tolist() == ["first"] and race.tunings["second"].runs == 32


def test_metrics_state_and_patience():
    def loss(w, X, y, model_state, train):
        outputs = X @ w
        centre = 0.9 * model_state + 0.1 * outputs.mean() if train else model_state
        errors = outputs - (outputs.mean() if train else centre) - y
        return jnp.mean(errors**2), {"score": jnp.abs(errors).mean(), "model_state": centre}

    rows = (X[:300] + 3, Y[:300]), (X[300:] + 3, Y[300:])
    problem = gd.Problem(loss, np.zeros(3), *rows, model_state=np.zeros(()))
    how = {"steps": 2000, "batch_size": 20, "patience": 40}
    tuning = gd.tune(problem, gd.SGD, rounds=4, seeds=1, **how)
    alone = gd.minimize(problem, tuning.best.optimizer, **how)
    assert tuning.best.status == alone.status == "stopped"
    assert tuning.best.model_state == pytest.approx(alone.model_state) and alone.model_state > 4
    assert tuning.table.validation_score[0] == pytest.approx(alone.validation_metrics["score"])
    race = gd.compare(problem, [tuning.best.optimizer], seeds=1, **how)
    assert race.table.validation_loss[0] == pytest.approx(alone.validation_loss)
    assert gd.explain(problem, at=alone).eigenvalues[-1] > 40


def test_learned_rates_beat_the_best_constant_one_a_hundredfold(tmp_path):
    bowl = gd.problems.quadratic(100, dimension=20)
    tuning = gd.tune(bowl, gd.SGD, steps=24, schedule=True)
    constant = gd.sweep(bowl, gd.SGD(np.linspace(0.01, 0.021, 200)), steps=24).best
    assert tuning.best.loss < constant.loss / 100
    pasted = optax.sgd(eval(tuning.optax, {"jnp": jnp}))
    assert gd.minimize(bowl, pasted, steps=24).loss == pytest.approx(tuning.best.loss, rel=1e-3)
    drawn = tuning.plot().lines[0].get_ydata()
    assert len(drawn) == 24 and drawn.max() > 20 * constant.optimizer.lr
    loaded = gd.load(tuning.save(tmp_path / "tuning.gdlab"))
    assert gd.minimize(bowl, loaded.best.optimizer, steps=24).loss == tuning.best.loss


def test_under_noise_the_schedule_holds_on_fresh_seeds():
    network = gd.mlp(X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], hidden=(8,))
    how = {"steps": 300, "batch_size": 8}
    tuning = gd.tune(network, gd.Adam(0.1), schedule=True, holdout=0, **how)

    def fresh(optimizer):
        table = gd.sweep(network, optimizer, seeds=range(50, 62), **how).table
        return table.loss.to_numpy().reshape(-1, 12).mean(axis=1).min()

    shapes = optax.linear_schedule(1, 0, 300), optax.warmup_cosine_decay_schedule(0, 1, 30, 300)
    rivals = [fresh(gd.Adam(np.geomspace(0.02, 0.3, 8), lr_scale=shape)) for shape in shapes]
    assert fresh(tuning.best.optimizer) < 1.1 * min(rivals)
    assert len(tuning.schedules) >= 6 and tuning.schedules.score.idxmin() == 0
    assert "constant" in tuning.schedules.schedule.tolist()


@pytest.mark.parametrize(
    "course",
    [
        *(Shape(20, warmup, decay) for warmup in (0, 4) for decay in DECAYS),
        Learned((0, 9), (2, 0.5)),
    ],
    ids=str,
)
def test_the_line_for_optax_is_the_same_schedule(course):
    pasted, steps = eval(course.for_optax(0.5), {"optax": optax, "jnp": jnp}), np.arange(24)
    np.testing.assert_allclose(0.5 * course(steps), pasted(steps), atol=1e-6)


def test_a_schedule_needs_a_free_rate_with_no_course_yet():
    for optimizer in (optax.lbfgs, gd.SGD(optax.constant_schedule(0.1))):
        with pytest.raises(gd.InputError, match="schedule=True"):
            gd.tune(LINE, optimizer, schedule=True)


def test_the_command_line_tunes_a_schedule(capsys):
    assert (
        cli.run(
            [
                "tune",
                "sales",
                "--batch-size",
                "8",
                "--steps",
                "50",
                "--schedule",
                "tuned",
                "--seconds",
                "600",
            ]
        )
        == 0
    )
    assert "For Optax: optax." in capsys.readouterr().out
    assert cli.run(["minimize", "sales", "--lr", "0.1", "--schedule", "tuned"]) == 2
    assert "for tune and compare" in capsys.readouterr().err
