import numpy as np
import pytest
from scipy import stats

from segnet.config.schema import Evaluation
from segnet.evaluation.findings import attention, headline
from segnet.evaluation.metrics import Scores
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import summarise
from segnet.labels.scheme import LabelScheme

DICE = np.random.default_rng(0).beta(30, 4, 40).tolist()


def results_of(dice, compared=None, patients=None, seed=0):
    def scores(value):
        return Scores("both_empty") if value is None else Scores("ok", {"dice": value})

    rows = [
        Row(
            f"c{n}",
            "a",
            scores(own),
            compared and scores(compared[n]),
            "held_out",
            f"p{n % (patients or 999)}",
        )
        for n, own in enumerate(dice)
    ]
    return Results(rows, LabelScheme({"background": (0,), "a": (1,)}), Evaluation(), seed)


def summary_of(*arguments, **keywords):
    return summarise(results_of(*arguments, **keywords))[0]


def test_the_summary_agrees_with_scipy_repeats_and_counts_empty_cases_apart():
    found = summary_of([*DICE, None, None])
    dice = found.metrics["dice"]
    interval = stats.bootstrap(
        [DICE], np.mean, method="percentile", random_state=1
    ).confidence_interval
    assert (dice.cases, found.statuses["both_empty"]) == (40, 2)
    assert (dice.mean, dice.median, dice.sd) == pytest.approx(
        (np.mean(DICE), np.median(DICE), stats.tstd(DICE))
    )
    assert (dice.ci_low, dice.ci_high) == pytest.approx(tuple(interval), abs=0.001)
    assert dice == summary_of(DICE).metrics["dice"] != summary_of(DICE, seed=1).metrics["dice"]


def test_more_scans_of_the_same_patients_do_not_narrow_the_interval():
    once, thrice = (summary_of(DICE * n, patients=40).metrics["dice"] for n in (1, 3))
    assert (thrice.ci_low, thrice.ci_high) == pytest.approx((once.ci_low, once.ci_high))


@pytest.mark.parametrize(("patients", "given"), [(1, False), (2, False), (9, False), (10, True)])
def test_too_few_patients_give_no_interval_however_many_their_scans(patients, given):
    found = summary_of(DICE, DICE[::-1], patients=patients)
    for spread in (found.metrics["dice"], found.differences["dice"]):
        assert (spread.patients, spread.ci_low is not None) == (patients, given)


def test_only_patients_with_the_class_count_for_its_interval():
    found = summary_of([0.9, 0.8, *[None] * 20])
    assert (found.patients, found.metrics["dice"].patients) == (22, 2)
    assert found.metrics["dice"].ci_low is None
    assert "Scored in 2 patients" in "".join(headline([found]))


def test_the_difference_is_paired_and_a_false_alarm_stays_in_it():
    difference = summary_of(DICE, [value - 0.01 for value in DICE]).differences["dice"]
    assert (difference.ci_low, difference.mean, difference.ci_high) == pytest.approx([0.01] * 3)
    difference = summary_of([0.8, 0.0, None], [0.8, None, None]).differences["dice"]
    assert (difference.cases, difference.mean) == (2, -0.5)


def test_an_outlier_needs_attention():
    results = results_of([0.9, 0.91, 0.92, 0.89, 0.9, 0.4])
    assert list(attention(results, summarise(results))) == [
        "class a is far below its median Dice in c5 (0.40)"
    ]


def test_a_hundred_missed_classes_do_not_bury_the_scores():
    classes = LabelScheme({str(value): (value,) for value in range(101)})
    missed = Scores("missed", {"dice": 0})
    rows = [Row("c", name, missed, None, "held_out", "c") for name in classes.foreground_names]
    results = Results(rows, classes, Evaluation(), 0)
    notes = list(attention(results, summarise(results)))
    assert len(notes) == 13 and notes[-1].startswith("88 more")
