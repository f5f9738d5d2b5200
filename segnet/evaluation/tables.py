"""The scores as CSV tables, and summary.json."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from segnet.evaluation.scoring import Results, Row
from segnet.evaluation.statistics import RESAMPLES, Spread, mean_dice
from segnet.evaluation.study import Entry, Study
from segnet.evaluation.subgroups import Subgroup
from segnet.runtime.files import write_csv, write_text
from segnet.version import __version__

Record = dict[str, object]  # A table's row, by column.

SUMMARY_FILE = "summary.json"
_COUNTED = ("missed", "false_alarm", "both_empty", "not_drawn")
_NO_SPREAD = dict.fromkeys(field.name for field in fields(Spread)) | {"cases": 0, "patients": 0}
_TEST = ("p", "p_holm", "tests")
_SET = r",(held_out|training|unlabelled|unknown)\n"
_BY_METRIC = rf"class,metric,cases,mean,[\w,]*,set\n(.*,[-+.\de]+{_SET})*"
TABLE_SHAPES = {
    "cases.csv": r"case,class,dice,jaccard,[\w,]*,status,set\n"
    rf"(.*,(ok|missed|false_alarm|both_empty|not_drawn){_SET})*",
    "summary.csv": _BY_METRIC,
    "comparison.csv": _BY_METRIC,
    SUMMARY_FILE: r'(?s)\{\n  "sets": .*"segnet": "[^"]*"\n  \}\n\}\n',
    "agreement.csv": None,
    "compared_cases.csv": None,
    "compared_summary.csv": None,
    "subgroups.csv": None,
    "subgroups_comparison.csv": None,
}


def write_tables(folder: Path, study: Study) -> dict[str, Any]:
    """Returns what summary.json holds. A table that would have no row is not written."""
    results = study.results
    whole = [entry for entry in study.entries if not entry.subgroup]
    parts = [entry for entry in study.entries if entry.subgroup]
    compared = [entry for entry in whole if entry.masks != results.name]
    tables = {
        "cases.csv": _cases(results.rows, results, {}),
        "compared_cases.csv": (
            record
            for masks, rows in results.compared.items()
            for record in _cases(rows, results, {"masks": masks})
        ),
        "summary.csv": (
            {column: cell for column, cell in record.items() if column != "masks"}
            for record in _summaries([e for e in whole if e.masks == results.name], results)
        ),
        "compared_summary.csv": _summaries(compared, results),
        "comparison.csv": _comparisons(compared),
        "subgroups.csv": _summaries(parts, results),
        "subgroups_comparison.csv": _comparisons(parts),
        "agreement.csv": _agreements(study),
    }
    for name, found in tables.items():
        if records := list(found):
            write_csv(folder / name, list(records[0]), (list(own.values()) for own in records))
    summary = _as_json(study)
    write_text(folder / SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    return summary


def _cases(rows: Sequence[Row], results: Results, more: Record) -> Iterator[Record]:
    sparse = set(results.sparse)
    for row in rows:
        yield {
            "case": row.case,
            "class": row.name,
            **{metric: row.scores.values.get(metric) for metric in results.metrics},
            **({"labels": "sparse" if row.case in sparse else "dense"} if sparse else {}),
            "status": row.scores.status,
            "set": row.subset,
            **more,
            **row.columns,
        }


def _summaries(entries: Sequence[Entry], results: Results) -> Iterator[Record]:
    for entry in entries:
        for metric in results.metrics:
            spread = entry.summary.metrics.get(metric)
            yield {
                "class": entry.summary.name,
                "metric": metric,
                **(asdict(spread) if spread else _NO_SPREAD),
                **{status: entry.summary.statuses[status] for status in _COUNTED},
                **_place(entry),
            }


def _comparisons(entries: Sequence[Entry]) -> Iterator[Record]:
    for entry in entries:
        for metric, difference in entry.differences.items():
            spread = asdict(difference)
            test = {column: spread.pop(column) for column in _TEST}
            yield {"class": entry.summary.name, "metric": metric, **spread, **_place(entry), **test}


def _agreements(study: Study) -> Iterator[Record]:
    for entry in study.entries:
        if entry.agreement:
            record = {"class": entry.summary.name, **_agreement(entry), **_place(entry)}
            yield record | ({"by": "", "subgroup": ""} if study.by and not entry.subgroup else {})


def _agreement(entry: Entry) -> Record:
    flat: Record = {}
    for name, own in asdict(entry.agreement).items() if entry.agreement else ():
        if isinstance(own, dict):
            flat |= {name: own.pop("value")} | {f"{name}_{end}": at for end, at in own.items()}
        else:
            flat[name] = own
    return flat


def _place(entry: Entry) -> Record:
    place: Record = {"set": entry.summary.subset, "masks": entry.masks}
    if entry.subgroup:
        place |= {"by": entry.subgroup.column, "subgroup": entry.subgroup.value}
    return place


def _as_json(study: Study) -> dict[str, Any]:
    results = study.results
    summary: dict[str, Any] = _of_subgroup(study, None) | {"masks": results.name}
    for subgroup in study.subgroups:
        by_value = summary.setdefault("subgroups", {}).setdefault(subgroup.column, {})
        by_value[subgroup.value] = _of_subgroup(study, subgroup)
    method: dict[str, Any] = {"tolerance_mm": results.options.tolerance_mm, "resamples": RESAMPLES}
    method |= {"labels_began_as_predictions": results.assisted} if results.assisted else {}
    return summary | {"method": method | {"seed": results.seed, "segnet": __version__}}


def _of_subgroup(study: Study, subgroup: Subgroup | None) -> dict[str, Any]:
    entries = [entry for entry in study.entries if entry.subgroup == subgroup]
    own, *others = (
        _sets([entry for entry in entries if entry.masks == masks], study.results)
        for masks in study.results.by_masks
    )
    if not others:
        return {"sets": own}
    for subset, part in others[0].items():  # The first comparison also stands by the first masks.
        for name, scores in part["classes"].items():
            if subset in own and "difference" in scores:
                own[subset]["classes"][name]["difference"] = scores["difference"]
    named = zip(study.results.compared, others, strict=True)
    return {"sets": own, "compared": {masks: {"sets": sets} for masks, sets in named}}


def _sets(entries: Sequence[Entry], results: Results) -> dict[str, Any]:
    sets: dict[str, Any] = {}
    for entry in entries:
        summary = entry.summary
        own: Record = {status: summary.statuses[status] for status in _COUNTED}
        own["sparse_labels"] = summary.sparse
        own |= {metric: asdict(spread) for metric, spread in summary.metrics.items()}
        if entry.agreement:
            own["agreement"] = _agreement(entry)
        if entry.differences:
            own["difference"] = {m: asdict(found) for m, found in entry.differences.items()}
        counts = {"cases": summary.statuses.total(), "patients": summary.patients}
        sets.setdefault(summary.subset, counts | {"classes": {}})["classes"][summary.name] = own
    for subset, dice in mean_dice([entry.summary for entry in entries], results).items():
        sets[subset]["mean_dice"] = dice
    return sets
