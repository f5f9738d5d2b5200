"""Numbers and lists, as messages spell them."""

import difflib
import unicodedata
from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a leading space; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.6)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def plural(number: int, noun: str) -> str:
    """Such as `3 patches`."""
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else ending}"


def join_some(items: Iterable[object], most: int = 8) -> str:
    """Such as `a, b and 7 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def in_words(items: Iterable[object]) -> str:
    """Such as `a, b and c`."""
    *firsts, last = map(str, items)
    return f"{', '.join(firsts)} and {last}" if firsts else last


def span_of(numbers: Iterable[float], form: str = ",") -> str:
    """Such as `3 to 5`, or `3` if all are."""
    ordered = sorted(numbers)
    return " to ".join(dict.fromkeys(f"{end:{form}}" for end in (ordered[0], ordered[-1])))


def format_range(span: tuple[float, float]) -> str:
    """Such as `0.8 to 1.25`."""
    return f"{span[0]:g} to {span[1]:g}"


def format_bytes(size_bytes: float) -> str:
    """Such as `1.5 MB`."""
    power = min(len(str(int(size_bytes))) - 1, 12) // 3
    return f"{size_bytes / 1000**power:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def format_shape(numbers: Iterable[float]) -> str:
    """Such as `64 x 64 x 16`."""
    return " x ".join(f"{number:.4g}" for number in numbers)


def format_duration(seconds: float) -> str:
    """A form that a config takes, to the second."""
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = zip((hours, minutes, whole_seconds), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def nfc(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards do not."""
    return unicodedata.normalize("NFC", name)
