"""How many cases of each kind a run has, and what it does with them."""

from collections import Counter
from collections.abc import Sequence

from segnet.data.dataset import CheckedCase, Dataset
from segnet.stored.run import Split
from segnet.text import join_some, plural


def kinds_of_cases(dataset: Dataset, split: Split) -> list[str]:
    """Lines of a table. A case may be sparse, and also have classes that were not drawn."""
    labelled = dataset.named([*split.training, *split.validation])
    held_back = [case.name for case in dataset.unlabelled if case.name not in split.unlabelled]
    partial = [case for case in labelled if case.not_drawn]
    counts = Counter(name for case in partial for name in case.not_drawn)
    which = join_some(f"class {name} in {count:,}" for name, count in sorted(counts.items()))

    def row(kind: str, cases: Sequence[CheckedCase], use: str) -> tuple[int, str]:
        held_out = sum(case.name in split.validation for case in cases)
        sides = f"{len(cases) - held_out:,} to train on, {held_out:,} to validate"
        return len(cases), f"{kind} ({sides}): {use}"

    rows = [
        row(
            "dense",
            [case for case in labelled if not case.not_drawn and not case.is_sparse],
            "every class is learnt and scored",
        ),
        *(
            row(
                f"sparse, {words}",
                [case for case in labelled if case.stats.sparsity.kind == kind],
                "only the drawn voxels are taught and scored",
            )
            for kind, words in (("scribbles", "in scribbles"), ("slices", "on single slices"))
        ),
        row(
            "with structures not drawn",
            partial,
            f"these are neither taught, punished nor scored there ({which})",
        ),
        (len(split.unlabelled), "unlabelled: learnt from without labels"),
        (
            len(held_back),
            f"unlabelled and held back, as their patients are held out: {join_some(held_back)}",
        ),
    ]
    return ["Kinds of cases:", *(f"  {count:>5,}  {text}" for count, text in rows if count)]


def notes_on_validation(dataset: Dataset, split: Split) -> list[str]:
    if not (sparse := sum(case.is_sparse for case in dataset.named(split.validation))):
        return []
    return [
        f"the validation Dice rests on sparse labels in {sparse:,} of "
        f"{plural(len(split.validation), 'case')}. It counts only the drawn voxels, so it can be "
        "far higher than the Dice of whole masks"
    ]
