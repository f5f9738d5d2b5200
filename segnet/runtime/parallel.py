"""Working through cases side by side, so that the problems of all of them show in one run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol, TypeVar

from segnet.errors import UserError, refuse_together
from segnet.runtime import ranks
from segnet.text import plural

_MOST_THREADS = 8  # Each holds a whole scan.


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Item = TypeVar("_Item", bound=_Named)
_Work = TypeVar("_Work")
_Read = TypeVar("_Read")
_Result = TypeVar("_Result")


class MultiError(UserError):
    """The problems of one case."""

    def __init__(self, parts: Sequence[UserError]) -> None:
        super().__init__("; ".join(part.what for part in parts), remedy=parts[0].remedy)
        self.parts = parts


class ErrorCollector:
    def __init__(self, total: int) -> None:
        self._total = total
        self.found: list[tuple[str, UserError]] = []

    def __bool__(self) -> bool:
        return bool(self.found)

    def add(self, name: str, error: UserError) -> None:
        self.found += [
            (name, e) for e in (error.parts if isinstance(error, MultiError) else [error])
        ]

    @contextmanager
    def catching(self, name: str) -> Iterator[None]:
        """A user's mistake ends only the work on this case."""
        try:
            yield
        except UserError as error:
            self.add(name, _without_frames(error))
        except Exception as error:
            error.add_note(f"This happened while working on {name}.")
            raise

    def attempt(
        self, cases: Sequence[_Item], work: Callable[[_Item], _Result], threads: int
    ) -> list[_Result]:
        """The results of the cases that have no problem."""

        def outcome(case: _Item) -> list[_Result]:
            with self.catching(case.name):
                return [work(case)]
            return []

        # Ranks that all began with the first case would only queue for the cache's locks.
        later = len(cases) * ranks.rank() // ranks.count()
        with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
            done = deque(pool.map(outcome, [*cases[later:], *cases[:later]]))
        done.rotate(later)
        return [result for results in done for result in results]

    def refuse(self, notes: Iterable[UserError] = ()) -> None:
        """Raise one error that lists all the problems, if there are any."""
        names = {name for name, _ in self.found}
        width = min(max(map(len, names), default=0), 30)
        lines = [
            UserError(f"{name:{width}}  {error.what}", details=error.details, remedy=error.remedy)
            for name, error in sorted(self.found, key=lambda found: found[0])
        ]
        headline = f"{len(names)} of {plural(self._total, 'case')} cannot be used"
        refuse_together([*lines, *notes] if lines else [], headline)


def for_each(
    cases: Sequence[_Item], work: Callable[[_Item], _Result], threads: int
) -> list[_Result]:
    problems = ErrorCollector(len(cases))
    results = problems.attempt(cases, work, threads)
    problems.refuse()
    return results


def _without_frames(error: UserError) -> UserError:
    """A traceback would keep each bad case's voxels in memory."""
    if isinstance(error, MultiError):
        return MultiError([_without_frames(part) for part in error.parts])
    return UserError(error.what, details=error.details, remedy=error.remedy)


def run_pipelined(
    items: Sequence[_Work],
    read: Callable[[_Work], _Read | None],
    work: Callable[[_Work, _Read], _Result | None],
    write: Callable[[_Work, _Result], None],
    is_heavy: Callable[[_Read], bool],
) -> None:
    """Read the next item and write the last one while `work` is on the present one.

    An item ends where a stage gives None. Nothing runs beside the work on a heavy one.
    `work` stays in the calling thread, which signals reach.
    """
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        ahead: Future[_Read | None] | None = None
        writing: Future[None] = writer.submit(lambda: None)
        for following, item in enumerate(items, start=1):
            ready, ahead = ahead.result() if ahead else read(item), None
            if ready is None:
                continue
            if heavy := is_heavy(ready):
                writing.result()
            elif following < len(items):
                ahead = reader.submit(read, items[following])
            result = work(item, ready)
            del ready
            writing.result()
            if result is not None:
                writing = writer.submit(write, item, result)
            del result
            if heavy:
                writing.result()
        writing.result()
