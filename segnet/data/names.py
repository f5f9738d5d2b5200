"""The part of a case's name that stands for its patient: patient001 in patient001_frame12."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

# Words that tell one patient's scans apart. A number after the first kind counts the scans.
_COUNTED = (
    "frame|fr|ses|session|visit|tp|timepoint|time|day|week|month|slice|phase|run|acq|echo|rep"
    "|repeat|fraction|fx|patch|crop|tile|aug|rater|reader"
)
_PLAIN = (
    "baseline|bl|followup|fu|pre|post|preop|postop|before|after|retest|rescan|ed|es|left|right"
    "|arterial|venous|copy|flipped"
)
_SIDES = "l|r|lt|rt|od|os"  # Only on their own: L067 is a patient.
_SCAN = re.compile(rf"({_COUNTED}|{_PLAIN})\d*|[tv]\d")
_PATIENT = re.compile(r"(patient|pat|pt|subject|subj|sub|participant)(id)?\d+")
_CASE = re.compile(r"(p|case|id)\d+")  # A patient, unless another number comes before it.
_EXAM = re.compile(r"(study|exam|scan|year)[\W_]?\d+", re.IGNORECASE)
_NUMBERED = re.compile(r"[^\W\d]*\d+")
# A number here counts something that many patients share.
_COHORT = re.compile(
    r"(site|cent(er|re)|hospital|clinic|inst(itution)?|scanner|vendor|cohort|batch|part|fold"
    r"|group|class|grade|dataset|task|set)\d+|(train(ing)?|val(idation)?|test)\d"
    r"|(19\d\d|20[0-3]\d)(\d{4})?"
)
_LEAST_WORD_STEMS = 5  # Fewer words before a number are likelier kinds, such as benign_1.

_Words = tuple[str, ...]


def name_stems(names: Collection[str]) -> dict[str, str]:
    """Cases of one stem are taken for one patient's. A case that is alone may have none.

    The stem ends at the first number that differs between the cases, unless that counts sites or
    scans. So it errs towards grouping, which costs little, and not towards a leak.
    """
    words = {name: _words(name) for name in names}
    values = defaultdict(set)
    for own in words.values():
        for place, word in enumerate(own):
            values[_slot(own, place)].add(word)
    varying = {slot for slot, found in values.items() if len(found) > 1}
    stems = {name: _stem(own, varying) for name, own in words.items()}
    stems |= _word_stems(words)
    if len(set(stems.values())) == 1 and not any(map(_PATIENT.fullmatch, stems[min(stems)])):
        return {}  # Such as image_frame1 to image_frame9: it is the data set's name.
    return {name: "_".join(stem) for name, stem in stems.items() if stem}


def names_visit(name: str) -> bool:
    """Such as baseline, visit_2, t0, or a date."""
    dated = re.search(r"(?<!\d)((19|20)\d\d([-._]?\d\d){2}|(\d\d[-._]){2}(19|20)\d\d)", name)
    return bool(dated or _EXAM.fullmatch(name)) or not _words(name)


def names_patient(name: str) -> bool:
    own = "".join(_words(name))
    return bool(_PATIENT.fullmatch(own) or _CASE.fullmatch(own))


def names_cohort(name: str) -> bool:
    return bool(_COHORT.fullmatch("".join(_words(name))))


def _words(name: str) -> _Words:
    """In lower case, each number joined to the word before it, and with no word for a scan."""
    text = name.casefold()
    if subject := re.search(r"(?<![^\W_])sub-([^\W_]+)_(ses|run|acq)-", text):  # BIDS
        return (f"sub{subject[1]}",)
    text = re.sub(r"(\d{4})[-.](\d\d)[-.](\d\d)(?!\d)", r"\1\2\3", text)
    text = re.sub(r"follow[\W_]up", "followup", text)
    text = re.sub(rf"(?<=\d)(?=({_COUNTED}|{_PLAIN})\d*(?![^\W_]))", "_", text)
    text = re.sub(r"(?<![^\W_])([^\W\d_]*\d+)([a-z]|[tv]\d)(?![^\W_])", r"\1_\2", text)
    parts = [
        own for own in re.split(r"[\W_]+", text) if not re.fullmatch(f"{_PLAIN}|{_SIDES}|", own)
    ]
    joined = re.sub(r"(?<!\S)([^\W\d]+) (?=\d+(?!\S))", r"\1", " ".join(parts)).split()
    return tuple(word for word in joined if not _SCAN.fullmatch(word))


def _slot(words: _Words, place: int) -> _Words:
    """The words up to this place, whatever their numbers."""
    return tuple(
        re.sub(r"\d+", "#", word) if _NUMBERED.fullmatch(word) or word.isalpha() else "#"
        for word in words[: place + 1]
    )


def _stem(words: _Words, varying: Collection[_Words]) -> _Words:
    numbered = [place for place, word in enumerate(words) if not word.isalpha()]
    counting = [place for place in numbered if _slot(words, place) in varying]
    named = [place for place in counting if _PATIENT.fullmatch(words[place])]
    if not named and counting and _EXAM.fullmatch(words[counting[0]]):
        named = [place for place in counting if _CASE.fullmatch(words[place])]
    if named:
        before = (word for word in words[: named[0]] if word.isalpha() or _is_site(word))
        return (*before, words[named[0]])
    for place in counting:
        if not _COHORT.fullmatch(words[place]) or place == numbered[-1]:
            return (*words[: place + 1], *_sets_in(words[place + 1 :]))
    return words


def _is_site(word: str) -> bool:
    """Not a date: a patient may be scanned on several."""
    return bool(_COHORT.fullmatch(word)) and not word.isdecimal()


def _sets_in(words: Sequence[str]) -> list[str]:
    """01_training and 01_test are numbered apart."""
    return [word for word in words if word in ("train", "training", "val", "validation", "test")]


def _word_stems(words: Mapping[str, _Words]) -> dict[str, _Words]:
    """Such as smith_1 and smith_2019, where there are more such words than scans of any one."""
    stems = {
        name: (*own[:-1], found[1])
        for name, own in words.items()
        if own and all(map(str.isalpha, own[:-1]))
        if (found := re.fullmatch(r"([^\W\d]{2,})\d+", own[-1]))
    }
    sizes = Counter(stems.values())
    return stems if len(sizes) >= max([_LEAST_WORD_STEMS, *sizes.values()]) else {}
