"""What the scores say, in words: the headline, and what needs attention."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from segnet.evaluation.pairs import Subset
from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import LEAST_PATIENTS, ClassSummary, Spread
from segnet.evaluation.study import Study
from segnet.evaluation.subgroups import Subgroup
from segnet.text import join_some, plural

_LEAST_CASES = 5  # For the quartiles to mean something.
_MOST_NOTES = 12  # On single classes, of which an atlas has a hundred.
_LEAST_DROP = 0.05  # Of Dice, below the median.
_KINDS = {
    "held_out": "held-out case",
    "training": "training case",
    "unlabelled": "unlabelled training case",
    "unknown": "case",
}
_HEADLINE = {
    "dice": ("Dice", 3),
    "hd95_mm": ("HD95 mm", 1),
    "assd_mm": ("ASSD mm", 2),
    "hd95_voxels": ("HD95 voxels", 1),
    "assd_voxels": ("ASSD voxels", 2),
}


def cases_of(summary: ClassSummary) -> str:
    cases = plural(summary.statuses.total(), _KINDS[summary.subset])
    return f"{cases} of {plural(summary.patients, 'patient')}"


def _heading(summary: ClassSummary) -> str:
    if summary.patients < LEAST_PATIENTS:
        return f"Means on {cases_of(summary)}; an interval needs {LEAST_PATIENTS} patients:"
    return f"Means on {cases_of(summary)}, with 95% intervals:"


def with_interval(spread: Spread | None, digits: int, sign: str = "") -> str:
    if spread is None:
        return ""
    return estimate(spread.mean, spread.ci_low, spread.ci_high, digits, sign)


def estimate(
    value: float | None, low: float | None, high: float | None, digits: int, sign: str = ""
) -> str:
    """Such as `0.91 (0.89 to 0.93)`."""
    middle, first, last = (f"{n or 0:{sign}z.{digits}f}" for n in (value, low, high))
    return "" if value is None else middle if low is None else f"{middle} ({first} to {last})"


def p_value(p: float | None) -> str:
    """As journals print it, with three decimals wherever two could hide its side of 0.05."""
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else ">0.99" if p > 0.99 else f"{p:.{3 if p < 0.1 else 2}f}"


def headline(summaries: Sequence[ClassSummary]) -> Iterator[str]:
    width, heading = max((len(summary.name) for summary in summaries), default=0), ""
    for summary in summaries:
        if heading != (heading := _heading(summary)):
            yield heading
        found, start = summary.metrics, f"  {summary.name:{width}}  "
        not_drawn = summary.statuses["not_drawn"]
        if not found:
            why = f"not drawn in {plural(not_drawn, 'case')}, so no score"
            yield start + (why if not_drawn else "in no label map and no prediction")
            continue
        yield start + "  ".join(
            f"{words} {with_interval(found[metric], digits)}"
            for metric, (words, digits) in _HEADLINE.items()
            if metric in found
        )
        if summary.sparse:
            yield f"{start}On sparse labels in {plural(summary.sparse, 'case')}"
        if not_drawn:
            yield f"{start}Not drawn in {plural(not_drawn, 'case')}, and not scored there"
        if summary.patients >= LEAST_PATIENTS > found["dice"].patients:
            yield f"{start}Scored in {plural(found['dice'].patients, 'patient')}, so no interval"
        if "lesions_found" in found:
            totals = (f"{lesions(summary, kind)} {kind}" for kind in ("found", "missed", "false"))
            yield f"{start}Lesions: {join_some(totals)}"
        if score := found.get("promise12_score"):
            parts_of = (p for p in ("whole", "base", "apex") if f"promise12_{p}" in found)
            each = join_some(f"{part} {found[f'promise12_{part}'].mean:.1f}" for part in parts_of)
            yield f"{start}PROMISE12-style score {with_interval(score, 1)}: {each}"
            yield f"{start}A second human reader gets 85. This is not the official scorer."


def comparisons(study: Study) -> Iterator[str]:
    """The Dice of the subgroups and of the compared masks."""
    first = study.results.name
    for masks in [first] * bool(study.by) + list(study.results.compared):
        entries = [e for e in study.of(study.leading, masks) if "dice" in e.summary.metrics]
        labels = [", ".join(map(str, filter(None, [e.summary.name, e.subgroup]))) for e in entries]
        if entries and masks == first:
            yield f"Dice of {first} by subgroup:"
        elif entries:
            yield f"Dice of {masks}; then {first} minus {masks}, with Holm's adjusted P:"
        for label, entry in zip(labels, entries, strict=True):
            said = with_interval(entry.summary.metrics["dice"], 3)
            if difference := entry.differences.get("dice"):
                said += f"  {with_interval(difference, 3, '+')}"
                said += "" if difference.p is None else f"  P {p_value(difference.p_holm)}"
            if masks != first or entry.subgroup:
                yield f"  {label:{max(map(len, labels))}}  {said}"


def lesions(summary: ClassSummary, kind: str) -> int:
    spread = summary.metrics.get(f"lesions_{kind}")
    return round(spread.mean * spread.cases) if spread else 0


def attention(study: Study) -> Iterator[str]:
    results, summaries = study.results, study.summaries
    yield from _on_compared(results)
    yield from _on_subgroups(study)
    if trained := list(dict.fromkeys(row.case for row in results.rows if row.subset == "training")):
        yield (
            f"the model trained on {plural(len(trained), 'case')} here, or on their patients, so "
            f"their scores flatter it and are kept apart: {join_some(trained)}"
        )
    if seen := list(dict.fromkeys(row.case for row in results.rows if row.subset == "unlabelled")):
        yield (
            f"the model learnt from {plural(len(seen), 'case')} here, or from their patients, "
            f"without labels. New scans may score lower, so these are kept apart: {join_some(seen)}"
        )
    if results.assisted:
        yield (
            f"the scores of {plural(len(results.assisted), 'case')} rest on masks that began as "
            "predictions, and were accepted in review. They favour that model and its successors "
            f"over labels that are drawn from nothing: {join_some(results.assisted)}"
        )
    if results.sparse:
        yield (
            f"the scores of {plural(len(results.sparse), 'case')} rest on sparse labels. They "
            "count only the drawn voxels, so they can be far higher than those of whole masks. "
            f"There are no volumes, and for scribbles no distances: {join_some(results.sparse)}"
        )
    sizeless = [row.case for row in results.rows if "hd_voxels" in row.scores.values]
    if sizeless and any("hd_mm" in row.scores.values for row in results.rows):
        yield (
            "means in millimetres and millilitres leave out the cases whose voxels have no known "
            f"size: {join_some(dict.fromkeys(sizeless))}"
        )
    by_class = defaultdict(list)
    for row in results.rows:
        by_class[row.name].append(row)
    notes = [note for name, rows in by_class.items() for note in _absences(name, rows)]
    notes += [note for summary in summaries for note in _outliers(summary, by_class[summary.name])]
    yield from notes[:_MOST_NOTES]
    if len(notes) > _MOST_NOTES:
        yield f"{len(notes) - _MOST_NOTES} more of these are left out; cases.csv has them all"
    scored = [row.scores.values["dice"] for row in results.rows if row.scores.values]
    if not scored and any(row.scores.status == "not_drawn" for row in results.rows):
        yield "each class is empty or was not drawn, so there are no scores"
    elif not scored:
        yield "every label map and every prediction is empty, so there are no scores"
    elif min(scored) == 1 and not results.sparse and results.rows[0].subset == "unknown":
        yield "every prediction equals its label map. Are they copies?"


def _on_compared(results: Results) -> Iterator[str]:
    for masks, rows in results.compared.items():
        pairs = list(zip(results.rows, rows, strict=True))
        if seen := dict.fromkeys(other.case for own, other in pairs if other.subset != own.subset):
            yield (
                f"the model {masks} learnt from {plural(len(seen), 'case')} here, or from their "
                "patients, so these are kept apart in its scores and differences: "
                + join_some(seen)
            )
        if all(own.scores == other.scores for own, other in pairs):
            yield f"the scores of {masks} equal those of {results.name}. Are the masks the same?"
        for name in results.scheme.foreground_names:
            statuses = {row.scores.status for row in rows if row.name == name}
            if "missed" in statuses and statuses.isdisjoint(["ok", "false_alarm"]):
                yield f"class {name} is in no mask of {masks}. Do these use the same values?"


def _on_subgroups(study: Study) -> Iterator[str]:
    for column in study.by:
        if blank := dict.fromkeys(r.case for r in study.results.rows if not r.columns[column]):
            yield (
                f"the column {column} is empty in {plural(len(blank), 'case')}, which make a "
                f"subgroup of their own: {join_some(blank)}"
            )
    if small := too_small(study, study.leading):
        yield f"{small}. Their means stand alone; for an interval, join them into larger ones"


def too_small(study: Study, subset: Subset) -> str:
    """Names the subgroups that have no interval. Empty if all have one."""
    patients: dict[Subgroup, dict[str, int]] = defaultdict(dict)
    for entry in study.of(subset, study.results.name):
        if entry.subgroup and (dice := entry.summary.metrics.get("dice")):
            patients[entry.subgroup][entry.summary.name] = dice.patients
    named = []
    for subgroup, by_class in patients.items():
        if (most := max(by_class.values())) < LEAST_PATIENTS:
            named.append(f"{subgroup} ({plural(most, 'patient')})")
        elif rare := [name for name, count in by_class.items() if count < LEAST_PATIENTS]:
            named.append(f"{subgroup} (only for {join_some(rare)})")
    start = f"these subgroups are too small for an interval, which needs {LEAST_PATIENTS} patients"
    return f"{start}: {join_some(named, 20)}" if named else ""


def _outliers(summary: ClassSummary, rows: Sequence[Row]) -> Iterator[str]:
    dice = summary.metrics.get("dice")
    if dice and dice.cases >= _LEAST_CASES:
        fence = min(dice.q1 - 1.5 * (dice.q3 - dice.q1), dice.median - _LEAST_DROP)
        own = (row for row in rows if row.subset == summary.subset and row.scores.status == "ok")
        if low := sorted((d, row.case) for row in own if (d := row.scores.values["dice"]) < fence):
            shown = join_some((f"{case} ({value:.2f})" for value, case in low), 5)
            yield f"class {summary.name} is far below its median Dice in {shown}"


def _absences(name: str, rows: Sequence[Row]) -> Iterator[str]:
    cases = {
        s: [r.case for r in rows if r.scores.status == s] for s in ("ok", "missed", "false_alarm")
    }
    if cases["missed"] and not cases["ok"] and not cases["false_alarm"]:
        yield f"class {name} is never predicted, but is labelled in {join_some(cases['missed'])}"
    elif cases["missed"]:
        yield f"class {name} is missed altogether in {join_some(cases['missed'])}"
    if cases["false_alarm"] and not cases["ok"] and not cases["missed"]:
        yield f"class {name} is predicted, and is in no label map. Do the two use the same values?"
    elif cases["false_alarm"]:
        yield f"class {name} is predicted, and not labelled, in {join_some(cases['false_alarm'])}"


def ranked_cases(results: Results) -> list[tuple[str, float]]:
    """By mean Dice over the classes, from the worst. Training cases only if there are no others."""
    rows = [r for r in results.rows if r.scores.values and r.name not in results.scheme.regions]
    dice = defaultdict(list)
    for row in [row for row in rows if row.subset != "training"] or rows:
        dice[row.case].append(row.scores.values["dice"])
    return sorted(((case, fmean(own)) for case, own in dice.items()), key=lambda item: item[1])
