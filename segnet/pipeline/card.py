"""The model card: what `check --model` prints, the zip holds, and `Model.card` gives."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from unicodedata import category

from segnet.config.values import as_yaml
from segnet.planning.describe import describe_model
from segnet.stored.card import HeldOutScores, Parent
from segnet.stored.plan import ModelPlan, Range, channel_names
from segnet.stored.run import ModelCard
from segnet.text import plural

_MODALITIES = {
    "ct": "CT",
    "mr": "MR, or another scan with no fixed scale",
    "pet": "PET",
    "quantitative": "a quantitative map",
    "colour": "colour",
}


@dataclass(frozen=True)
class Member:
    """How one network was trained. None stands for what a model of 0.1 does not tell."""

    steps: int
    scans: int | None  # Its own, with labels.
    patients: int | None  # Of those scans.
    all_scans: int  # With labels, counting those of the models that it started from.
    unlabelled_scans: int
    parent: Parent | None


@dataclass(frozen=True)
class Card:
    """Of a model, or of the members of an ensemble together. `str` gives it in words."""

    purpose: str | None
    authors: tuple[str, ...]
    licence: str | None
    classes: dict[str, int]  # The label value of each, background first.
    modalities: dict[str, str]  # By channel.
    # The least and the most of the training scans, along x, y and z. Empty if they are unknown.
    spacing_mm: tuple[Range, ...]
    field_of_view_mm: tuple[Range, ...]
    members: tuple[Member, ...]
    scores: dict[str, HeldOutScores]  # Of the validation cases, and of the test cases.
    _plan: ModelPlan = field(repr=False)  # Of the first member.

    @classmethod
    def of(cls, cards: Sequence[ModelCard], scores: Mapping[str, HeldOutScores]) -> Self:
        """Scores of other weights are left out."""
        plan, about = cards[0].model, [card.about for card in cards]
        weights = {card.weights_checksum for card in cards}
        kinds = plan.training_ranges.modalities if plan.training_ranges else ()
        seen = [own for card in cards if (own := card.model.training_ranges) and own.spacing_known]
        return cls(
            purpose="; ".join(_distinct(own.purpose for own in about)) or None,
            authors=_distinct(name for own in about for name in own.authors),
            licence="; ".join(_distinct(own.licence for own in about)) or None,
            classes={name: values[0] for name, values in plan.classes.items()},
            modalities=dict(zip(channel_names(plan.channels), kinds, strict=False)),
            spacing_mm=_widest([own.spacing_mm for own in seen]),
            field_of_view_mm=_widest([own.extent_mm for own in seen]),
            members=tuple(map(_member, cards)),
            scores={name: own for name, own in scores.items() if set(own.weights) == weights},
            _plan=plan,
        )

    def __str__(self) -> str:
        lines = [
            f"Purpose: {self.purpose or 'not stated'}",
            f"Authors: {'; '.join(self.authors) or 'not stated'}",
            f"Licence: {self.licence or 'not stated'}",
            *self._training(),
            *self._scores(),
            *self._expected(),
            *describe_model(self._plan),
        ]
        return "\n".join(map(_printable, lines))

    def _training(self) -> Iterator[str]:
        count, told = len(self.members), _distinct(map(_trained, self.members))
        if count == 1:
            yield f"Trained: {told[0]}"
        elif len(told) == 1:
            yield f"Trained: an ensemble of {count} networks, each for {told[0]}"
        else:
            yield f"Trained: an ensemble of {count} networks"
            yield from (f"  {_trained(member)}" for member in self.members)
        for parent in dict.fromkeys(own.parent for own in self.members if own.parent):
            about = parent.about
            by = f", by {'; '.join(about.authors)}" if about.authors else ""
            licence = f", under the licence {about.licence}" if about.licence else ""
            steps = plural(parent.steps, "step")
            yield f"Parent: the model {parent.weights_checksum[:12]} of {steps}{by}{licence}"

    def _scores(self) -> Iterator[str]:
        if not self.scores:
            yield "Held-out Dice: none is recorded"
        for subset, own in self.scores.items():
            cases = f"{plural(own.cases, f'{subset} case')} of {plural(own.patients, 'patient')}"
            if subset == "validation" and len(self.members) > 1:
                cases += ", each by the one fold that held it out"
            yield f"Held-out Dice, on {cases}:"
            for name, dice in own.dice.items():
                spread = "" if dice.sd is None else f" (SD {dice.sd:.3f})"
                some = f", in {plural(dice.cases, 'case')}" if dice.cases < own.cases else ""
                yield f"  {name}: {dice.mean:.3f}{spread}{some}"
            if own.sparse:
                yield f"  The labels of {plural(own.sparse, 'case')} are sparse."
            if own.assisted:
                yield f"  The labels of {plural(own.assisted, 'case')} began as predictions."
            usual = self._plan.inference.model_dump(mode="json")
            if others := {k: value for k, value in own.inference.items() if usual.get(k) != value}:
                yield f"  Those masks had other settings of inference: {as_yaml(others)}"

    def _expected(self) -> Iterator[str]:
        kinds = {name: _MODALITIES[kind] for name, kind in self.modalities.items()}
        if len(alike := _distinct(kinds.values())) == 1:
            yield f"Modality: {alike[0]}"
        elif kinds:
            yield "Modality: " + "; ".join(f"{name} is {kind}" for name, kind in kinds.items())
        if self.spacing_mm:
            yield f"Spacing of the training scans: {_ranges(self.spacing_mm)} mm"
            yield f"Their field of view: {_ranges(self.field_of_view_mm)} mm"


def _member(card: ModelCard) -> Member:
    return Member(
        card.steps,
        card.training_scans,
        card.training_patients,
        len(card.labelled_checksums),
        len(card.unlabelled_checksums),
        card.parent,
    )


def _trained(member: Member) -> str:
    own, known = member.scans, member.all_scans
    text = f"{plural(member.steps, 'step')} on {plural(known if own is None else own, 'scan')}"
    if member.patients:
        text += f" of {plural(member.patients, 'patient')}"
    if own is None:
        text += ", counting those of any model that it started from"
    elif known > own:
        text += f", from a model that had trained on {plural(known - own, 'other')}"
    if member.unlabelled_scans:
        text += f"; and on {plural(member.unlabelled_scans, 'scan')} without labels"
    return text


def _distinct(texts: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if text))


def _widest(each: Sequence[Sequence[Range]]) -> tuple[Range, ...]:
    axes = zip(*each, strict=False)
    return tuple((min(low for low, _ in own), max(high for _, high in own)) for own in axes)


def _ranges(axes: Sequence[Range]) -> str:
    return " x ".join(f"{low:g}" if low == high else f"({low:g} to {high:g})" for low, high in axes)


def _printable(line: str) -> str:
    """A card comes from others, and must neither steer the terminal nor forge a line."""
    return "".join(" " if category(own) in ("Cc", "Zl", "Zp") else own for own in line).rstrip()
