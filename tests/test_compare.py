import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdlab as gd
from gdlab import execute
from gdlab.verbs.compare import evidence
from gdlab.verbs.scores import Scores

RANDOM = np.random.default_rng(4)
X = RANDOM.normal(size=(48, 3))
LOGISTIC = gd.logistic(X, X @ [1, -1, 2] + RANDOM.logistic(size=48) > 0)
NOISY = {"steps": 100, "batch_size": 8}
BOWL = gd.problems.quadratic(1000, dimension=5)


def test_tuned_momentum_beats_tuned_descent_on_a_narrow_bowl():
    race = gd.compare(BOWL, [gd.SGD, gd.Momentum], steps=300)
    assert race.table["rank"].tolist() == [2, 1] and race.winners == ["Momentum"]
    assert race.table.loss_low.isna().all() and "for this start alone" in repr(race)
    assert race.table.tuning_runs.between(1, 199).all()


@pytest.mark.parametrize("seeds", [3, 10])
def test_an_optimizer_ties_with_itself_on_independent_seeds(seeds):
    repeats = 200
    runs = gd.sweep(LOGISTIC, gd.SGD(0.5), seeds=repeats * 2 * seeds, steps=30, batch_size=8)
    columns = vars(Scores.of(runs.outcome, repeats * 2)).values()
    pairs = (Scores(*(column[2 * i : 2 * i + 2] for column in columns)) for i in range(repeats))
    ties = [evidence.ranks(pair, seeds, False, float, None).max() == 1 for pair in pairs]
    assert np.mean(ties) >= 0.9


def test_rivals_that_differ_only_in_their_noise_tie_and_a_worse_one_does_not():
    class Jittered(gd.Optimizer):
        salt: float

        def update(self, x, gradient, state, step):
            noise = jnp.sin(1e4 * (x + self.salt))
            return x - 0.5 * gradient + 0.05 * noise, state

    rivals = {"one": Jittered(1.0), "slow": gd.SGD(0.001), "two": Jittered(2.0)}
    race = gd.compare(LOGISTIC, rivals, **NOISY)
    assert race.table["rank"].tolist() == [1, 3, 1]
    assert " tie " in race.message
    assert (race.table.loss_low < race.table.loss).all()
    assert (race.table.loss < race.table.loss_high).all()


def test_equal_rules_tie_and_get_labels_of_their_own():
    rivals = [gd.Adam(0.1), optax.adam(0.1), gd.Adam(0.1), gd.Adam(0.001)]
    table = gd.compare(BOWL, rivals, steps=50).table
    assert table["rank"].tolist() == [1, 1, 1, 4]
    assert table.optimizer.is_unique and (table.tuning_runs == 0).all()


def test_final_runs_share_seeds_that_tuning_never_saw():
    rivals = [functools.partial(gd.Momentum, beta=0.5), gd.SGD(0.5)]
    race = gd.compare(LOGISTIC, rivals, seeds=[0, 2, 4], rounds=4, **NOISY)
    assert [runs.table.seed.tolist() for runs in race.sweeps.values()] == [[0, 2, 4]] * 2
    assert race.tunings["Momentum"].best.settings.seed == 1
    assert race.sweeps["Momentum"].optimizer.beta == 0.5
    alone = gd.sweep(LOGISTIC, gd.SGD(0.5), seeds=[0, 2, 4], **NOISY).table.loss
    assert race.table.loss[1] == pytest.approx(np.exp(np.log(alone).mean()))
    assert set(race.curves.optimizer) == {"Momentum", "SGD"}


def test_steps_and_gradients_are_counted_to_a_common_target():
    problem = gd.problems.rosenbrock()
    race = gd.compare(problem, [optax.lbfgs, gd.Momentum(1e-3), gd.SGD(1e-5)], steps=1000)
    search, momentum, slow = race.table.itertuples()
    alone = gd.minimize(problem, gd.Momentum(1e-3), target_loss=race.target_loss)
    assert momentum.steps_to_target == momentum.evaluations_to_target == alone.steps
    assert search.steps_to_target < search.evaluations_to_target
    assert np.isnan(slow.steps_to_target) and (race.table.seconds > 0).all()


def test_with_minibatches_the_target_is_read_from_the_curves():
    race = gd.compare(LOGISTIC, [gd.SGD(0.5)], seeds=5, **NOISY)
    alone = gd.sweep(LOGISTIC, gd.SGD(0.5), seeds=5, target_loss=race.target_loss, **NOISY)
    assert race.table.steps_to_target[0] == alone.table.steps.median()


def test_with_a_goal_or_at_the_same_minimum_fewer_steps_win():
    rivals = [gd.SGD(0.1), gd.SGD(0.4), gd.SGD(0.6), gd.SGD(1e-4)]
    for goal in ({}, {"until": lambda x: abs(x - 2) < 1e-3}):
        race = gd.compare(gd.problems.parabola(), rivals, **goal)
        assert race.table["rank"].tolist() == [3, 1, 1, 4]


def test_the_lead_can_change_hands():
    rivals = {"quick": gd.SGD(1e-3), "patient": gd.Momentum(1e-3, 0.93)}
    leaders = gd.compare(BOWL, rivals, steps=300).leaders
    assert leaders.budget.tolist() == ["1%", "10%", "100%"]
    assert leaders.leader.tolist()[::2] == ["quick", "patient"]


def test_a_row_for_each_batch_size():
    table = gd.compare(LOGISTIC, [gd.SGD(0.5), gd.SGD(0.01)], epochs=5, batch_size=[8, 48]).table
    assert table.batch_size.tolist() == [8, 48, 8, 48]
    assert table.steps.tolist() == [30, 5, 30, 5]


def test_the_share_that_diverged_counts_against_an_optimizer():
    def init(key):
        return jax.random.uniform(key, minval=0.5, maxval=3)

    race = gd.compare(gd.Problem(lambda x: x**4, init), [gd.SGD(0.3), gd.SGD(0.03)], seeds=40)
    assert 0.5 < race.table.diverged[0] < 1 and race.table.diverged[1] == 0
    assert race.table["rank"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("problem", "rivals", "reason"),
    [
        (BOWL, [gd.SGD(1.0), functools.partial(gd.SGD, lr=(2, 3))], "Every optimizer diverged"),
        (gd.Problem(lambda x: 0 * x, 1.0), [gd.SGD, gd.SGD(0.1)], "does not depend"),
    ],
)
def test_no_winner_without_grounds(problem, rivals, reason):
    race = gd.compare(problem, rivals, steps=300)
    assert race.winners == [] and reason in repr(race)


def test_an_interrupt_keeps_those_that_have_run():
    def watch(fraction, label):
        if "second" in label:
            raise KeyboardInterrupt

    with execute.progress.watch(watch), pytest.raises(KeyboardInterrupt) as caught:
        gd.compare(BOWL, {"first": gd.SGD(1e-3), "second": gd.SGD(1e-12)}, steps=10**9)
    assert caught.value.result.table.optimizer.tolist() == ["first"]
    assert "interrupted" in repr(caught.value.result)


@pytest.mark.parametrize(
    ("rivals", "message"),
    [
        (gd.SGD, "a list of optimizers"),
        ([], "a list of optimizers"),
        ([gd.SGD, "adam"], "not an optimizer"),
        ([gd.SGD([0.1, 0.2])], "several values of lr"),
    ],
)
def test_bad_input_is_refused(rivals, message):
    with pytest.raises(gd.InputError, match=message):
        gd.compare(BOWL, rivals)


def test_a_loss_that_rounds_to_zero_gives_no_negative_interval():
    from gdlab.verbs.compare.evidence import typical

    centre, low, high = typical(np.array([0, 1e-9, 1e-7, 2.0]), 4)
    assert 0 < low < centre < high
