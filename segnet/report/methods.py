"""methods.md: what was done, as a draft of a paper's section."""

from collections import Counter
from collections.abc import Iterator, Mapping

from segnet.evaluation.agreement import LIMIT_DEVIATIONS
from segnet.evaluation.statistics import LEAST_PATIENTS, RESAMPLES
from segnet.evaluation.study import Study
from segnet.report.headings import scored_metrics
from segnet.report.markup import Section
from segnet.report.model_methods import TrainedModel, topics_of
from segnet.text import in_words, plural, span_of
from segnet.version import __version__

_MODALITIES = {
    "ct": "CT",
    "mr": "MR",
    "pet": "PET",
    "quantitative": "a quantitative map",
    "colour": "colour",
}
_SETS = {
    "training": "were scans, or patients, that the model had trained on",
    "unlabelled": "were scans, or patients, that the model had learnt from without labels",
    "unknown": "are not known to have been held out",
}


def methods_of(study: Study, models: Mapping[str, TrainedModel], subset: str) -> list[Section]:
    """`models` are by the name of their masks. `subset` is that of a config's cases, or empty."""
    first = models.get(study.results.name)
    sections = [_section("Data", [*_cases(study), *(_scans(first) if first else ())])]
    said: tuple[str, dict[str, list[str]]] | None = None
    for name in study.results.by_masks:
        if name not in models:
            unknown = "These masks were given as files, which do not tell how they were made."
            sections.append(Section(f"Masks: {name}", [unknown]))
            continue
        topics = {"Split": list(_split(models[name], subset))} | topics_of(models[name])
        apart = {h: own for h, own in topics.items() if own and not (said and said[1][h] == own)}
        start = []
        if said and len(apart) < len(topics):
            start = [f"All was as for {said[0]}{', except for the following.' if apart else '.'}"]
        sections.append(Section(f"Model: {name}", start))
        sections += [_section(heading, own, level=3) for heading, own in apart.items()]
        said = said or (name, topics)
    return [
        *sections,
        _section("Metrics", list(_metrics(study))),
        _section("Statistics", list(_statistics(study))),
    ]


def _section(heading: str, sentences: list[str], level: int = 2) -> Section:
    return Section(heading, [" ".join(sentences)], level)


def _cases(study: Study) -> Iterator[str]:
    results, scheme = study.results, study.results.scheme
    cases = list({row.case: row for row in results.rows}.values())
    patients = plural(len({row.patient for row in cases}), "patient")
    yield f"The evaluation covered {plural(len(cases), 'case')} of {patients}."
    regions = [f"{name} ({' and '.join(own)})" for name, own in scheme.regions.items()]
    classes = in_words(scheme.foreground_names)
    yield f"The classes were {classes}." if len(scheme) > 2 else f"The class was {classes}."
    if regions:
        yield f"Unions of them were scored too: {in_words(regions)}."
    if scheme.priority:
        yield (
            "Where structures overlapped, the shared voxels went to "
            f"{', or else to '.join(scheme.priority)}, and the others were scored without them."
        )
    for column in study.by:
        parts = []
        for subgroup in (own for own in study.subgroups if own.column == column):
            held = [row.patient for row in cases if subgroup.holds(row.columns)]
            count = f"{plural(len(held), 'case')} of {plural(len(set(held)), 'patient')}"
            parts.append(f"{subgroup.value} ({count})")
        yield f"The subgroups by {column} were {in_words(parts)}."
    for kind, size in Counter(row.subset for row in cases).items():
        if kind in _SETS:
            apart = ", and were summarised apart" * (size < len(cases))
            yield f"Of the cases, {size:,} {_SETS[kind]}{apart}."
    for masks, rows in results.compared.items():
        pairs = zip(results.rows, rows, strict=True)
        if seen := {other.case for own, other in pairs if own.subset != other.subset}:
            yield (
                f"The model {masks} had learnt from {len(seen):,} of the cases or from their "
                "patients; its scores and differences in these were summarised apart."
            )
    if results.sparse:
        count = plural(len(results.sparse), "case")
        yield f"In {count} the labels were sparse, and only the drawn voxels were scored."
    if results.assisted:
        count = plural(len(results.assisted), "case")
        yield f"In {count} the reference began as a model's prediction, and was accepted in review."
    if undrawn := {row.case for row in results.rows if row.scores.status == "not_drawn"}:
        yield f"In {plural(len(undrawn), 'case')} a class was not drawn, and was not scored."


def _scans(model: TrainedModel) -> Iterator[str]:
    ranges = [card.model.training_ranges for card in model.cards if card.model.training_ranges]
    if not ranges:
        return
    channels = model.cards[0].model.channels
    kinds = in_words(dict.fromkeys(_MODALITIES[own] for own in ranges[0].modalities))
    named = f", with the channels {in_words(channels)}" * (len(channels) > 1)
    yield f"The training scans were treated as {kinds}{named}."
    if all(own.spacing_known for own in ranges):
        axes = [n for n in range(3) if any(o.extent_mm[n] != o.spacing_mm[n] for o in ranges)]
        ends = {
            "xyz"[n]: [end for own in ranges for end in own.spacing_mm[n]] for n in axes or range(3)
        }
        spans = (f"{span_of(own, 'g')} mm along {axis}" for axis, own in ends.items())
        yield f"Their spacing was about {in_words(spans)}."


def _split(model: TrainedModel, subset: str) -> Iterator[str]:
    splits = list(filter(None, (member.load_split() for member in model.members)))
    folds = len(model.members)
    if folds > 1:
        yield f"The model came from a {folds}-fold cross-validation."
    if len(splits) == folds:
        trained, held_out = (
            span_of(len(getattr(split, side)) for split in splits)
            for side in ("training", "validation")
        )
        subject = "In each fold" if folds > 1 else "Of the labelled cases"
        yield f"{subject}, {trained} cases were trained on, and {held_out} held out."
    if folds > 1 and subset != "test":
        yield "Each held-out case was segmented by its own fold, and the scores were pooled."
    if subset == "test":
        how = ", segmented by the mean of all folds' probabilities" * (folds > 1)
        yield f"The scores are those of a separate test set{how}."
    if subset and splits:
        yield "A case counted as held out only if no scan of its patient had been trained on."


def _metrics(study: Study) -> Iterator[str]:
    scored, options = scored_metrics(study), study.results.options
    names = ["the Dice coefficient"]
    if scored & {"hd95_mm", "hd95_voxels"}:
        names += [
            "the 95th-percentile Hausdorff distance (HD95, the larger of the two directions)",
            "the average symmetric surface distance (ASSD)",
        ]
    if "surface_dice" in scored:
        names.append(f"the surface Dice at a tolerance of {options.tolerance_mm:g} mm")
    if "volume_difference_percent" in scored:
        names.append("the difference in volume")
    yield f"Each class was scored in each whole scan by {in_words(names)}."
    if len(names) > 1:
        yield "Distances were measured between the centres of surface voxels."
    if "hd95_voxels" in scored:
        yield "Where the size of a voxel was unknown, they are in voxels."
    yield (
        "A class that was missed or falsely found got a Dice of 0, and the image's diagonal as "
        "its distances; where both masks were empty, it was left out of the means."
    )
    if options.lesions:
        yield "A lesion was a connected component, and was found if any of it was predicted."


def _statistics(study: Study) -> Iterator[str]:
    results = study.results
    yield (
        f"Means over the cases are given with 95% percentile intervals from {RESAMPLES:,} "
        f"bootstrap samples of the patients (seed {results.seed}), wherever there were "
        f"at least {LEAST_PATIENTS} patients."
    )
    families = {
        entry.subgroup and entry.subgroup.column: dice.tests
        for entry in study.of(study.leading)
        if (dice := entry.differences.get("dice")) and dice.tests
    }
    if families:
        yield (
            f"The masks of {results.name} were compared with those of {in_words(results.compared)} "
            "in the same cases. Differences were averaged within each patient and tested with the "
            "two-sided Wilcoxon signed-rank test, with zeros dropped."
        )
        sizes = (
            plural(tests, "test")
            + (f" in the subgroups by {column}" if column else " on all cases")
            for column, tests in families.items()
        )
        yield (
            "P values were adjusted by Holm's method within each metric, over all classes and "
            f"compared masks: for Dice, over {', and separately over '.join(sizes)}. "
            "Intervals were not adjusted."
        )
    if any(entry.agreement for entry in study.entries):
        yield (
            "Volumes were compared with the reference's by Bland-Altman analysis (bias, and limits "
            f"of agreement at {LIMIT_DEVIATIONS} standard deviations) and by the intraclass "
            "correlation for absolute agreement of single measures, ICC(2,1)."
        )
    yield f"The evaluation was made with segnet {__version__}."
