"""Scores that are made up, with no masks behind them."""

from segnet.config.schema import Evaluation
from segnet.evaluation.metrics import Scores
from segnet.evaluation.scoring import Results, Row
from segnet.labels.scheme import LabelScheme


def rows_of(name="a", patients=None, status="ok", **metrics):
    """One class. Each metric has a value for each case, and None stands for two empty masks."""
    rows = []
    for n, values in enumerate(zip(*metrics.values(), strict=True)):
        scores = Scores(status, dict(zip(metrics, values, strict=True)))
        scores = Scores("both_empty") if None in values else scores
        patient, columns = f"p{n % (patients or 9999)}", {"half": str(n % 2)}
        rows.append(Row(f"c{n}", name, scores, "held_out", patient, columns))
    return rows


def results_of(rows, seed=0, **compared):
    names = dict.fromkeys(["background", *(row.name for row in rows)])
    scheme = LabelScheme({name: (value,) for value, name in enumerate(names)})
    return Results(rows, scheme, Evaluation(), seed, compared=compared)
