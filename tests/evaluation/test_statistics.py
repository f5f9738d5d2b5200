import numpy as np
import pytest
from scipy import stats

from segnet.evaluation.agreement import icc
from segnet.evaluation.findings import attention, headline
from segnet.evaluation.paired import holm, signed_rank
from segnet.evaluation.study import study_of
from segnet.evaluation.subgroups import Subgroup
from tests.studies import results_of, rows_of

DICE = np.random.default_rng(0).beta(30, 4, 40).tolist()


def entries_of(dice, compared=None, patients=None, seed=0):
    others = {"other": rows_of(patients=patients, dice=compared)} if compared else {}
    return study_of(results_of(rows_of(patients=patients, dice=dice), seed, **others)).entries


def summary_of(*arguments, **keywords):
    return entries_of(*arguments, **keywords)[0].summary


def difference_of(*arguments, **keywords):
    return entries_of(*arguments, **keywords)[1].differences["dice"]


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
    own, other = entries_of(DICE, DICE[::-1], patients=patients)
    for spread in (own.summary.metrics["dice"], other.differences["dice"]):
        assert (spread.patients, spread.ci_low is not None) == (patients, given)


def test_only_patients_with_the_class_count_for_its_interval():
    found = summary_of([0.9, 0.8, *[None] * 20])
    assert (found.patients, found.metrics["dice"].patients) == (22, 2)
    assert found.metrics["dice"].ci_low is None
    assert "Scored in 2 patients" in "".join(headline([found]))


def test_the_difference_is_paired_and_a_false_alarm_stays_in_it():
    difference = difference_of(DICE, [value - 0.01 for value in DICE])
    assert (difference.ci_low, difference.mean, difference.ci_high) == pytest.approx([0.01] * 3)
    difference = difference_of([0.8, 0.0, None], [0.8, None, None])
    assert (difference.cases, difference.mean) == (2, -0.5)


@pytest.mark.parametrize("count", [2, 7, 20, 60])
@pytest.mark.parametrize("decimals", [1, 8])  # The first gives ties and zeros.
def test_the_paired_test_is_scipys(count, decimals):
    differences = np.random.default_rng(count).normal(0.05, 0.2, count).round(decimals)
    assert signed_rank(differences) == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_the_test_and_the_interval_count_patients_and_not_scans():
    other = np.add(DICE, np.random.default_rng(1).normal(0.01, 0.03, 40))
    by_patient = np.subtract(DICE, other).reshape(2, 20).mean(axis=0)
    found = difference_of(DICE, other.tolist(), patients=20)
    expected = stats.bootstrap([by_patient], np.mean, method="percentile", random_state=1)
    assert found.p == found.p_holm == pytest.approx(stats.wilcoxon(by_patient).pvalue)
    assert (found.ci_low, found.ci_high) == pytest.approx(expected.confidence_interval, abs=0.0005)
    assert difference_of(DICE, DICE).p == 1 and difference_of(DICE, DICE, patients=1).p is None


def test_holms_correction_runs_over_classes_and_masks_and_subgroups_apart():
    assert holm([0.04, 0.01, 0.03, 0.5, 0.6]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])

    def rows(shift):
        return rows_of("a", dice=np.add(DICE, shift)) + rows_of("b", dice=np.add(DICE, shift))

    results = results_of(rows(0), x=rows(0.01), y=rows(0.02), z=rows(0.03))
    entries = study_of(results, [Subgroup("half", "0"), Subgroup("half", "1")]).entries
    found = [(e.subgroup, e.differences["dice"]) for e in entries if e.differences]
    assert len(found) == 18
    for subgroup, own in found:
        assert own.tests == (12 if subgroup else 6)
        assert own.p_holm == pytest.approx(own.tests * own.p)  # All of a family have one P.


def test_the_icc_is_that_of_shrout_and_fleiss():
    """Psychological Bulletin 86(2), 1979: six targets and four judges give an ICC(2,1) of .29."""
    table = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert icc(np.array(table, float)) == pytest.approx(0.29, abs=0.005)


def test_bias_and_limits_are_those_of_bland_and_altman():
    """Lancet 327(8476), 1986: two peak flow meters differ by -2.1, with a deviation of 38.8."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    (entry,) = study_of(results_of(rows_of(label_ml=mini, predicted_ml=large))).entries
    found = entry.agreement
    assert (found.bias.value, found.sd) == pytest.approx((-2.1, 38.8), abs=0.05)
    assert (found.lower_limit.value, found.upper_limit.value) == pytest.approx(
        (-2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8), abs=0.1
    )
    assert found.icc.value == pytest.approx(icc(np.array([mini, large], float).T))

    def upper_limit(differences, axis):
        return differences.mean(axis) + 1.96 * differences.std(axis, ddof=1)

    expected = stats.bootstrap(
        [np.subtract(large, mini)], upper_limit, method="percentile", random_state=1
    ).confidence_interval
    assert (found.upper_limit.ci_low, found.upper_limit.ci_high) == pytest.approx(expected, abs=1.5)
    assert found.icc.ci_low < found.icc.value < found.icc.ci_high < 1


def test_volumes_that_are_all_the_same_have_no_icc():
    (entry,) = study_of(results_of(rows_of(label_ml=[0.1] * 12, predicted_ml=[0.1] * 12))).entries
    assert (entry.agreement.bias.value, entry.agreement.icc.value) == (0, None)


def test_an_outlier_needs_attention():
    study = study_of(results_of(rows_of(dice=[0.9, 0.91, 0.92, 0.89, 0.9, 0.4])))
    assert list(attention(study)) == ["class a is far below its median Dice in c5 (0.40)"]


def test_a_hundred_missed_classes_do_not_bury_the_scores():
    rows = [row for value in range(100) for row in rows_of(str(value), status="missed", dice=[0])]
    notes = list(attention(study_of(results_of(rows))))
    assert len(notes) == 13 and notes[-1].startswith("88 more")
