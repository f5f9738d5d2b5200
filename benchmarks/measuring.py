"""Timers, fresh processes, and the tables that the benchmarks print."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")


def seconds_of(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    work()
    return clock() - began


def in_new_process(work: Callable[..., _Result], *arguments: object) -> _Result:
    """So that nothing is warm, and no memory is held, from an earlier measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def memory_bytes(field: str) -> int:
    """Of this process, by the name in Linux's /proc/self/status."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(first: str, *others: str) -> None:
    """Of a Markdown table, whose first column names the row."""
    print_row(first, *others)
    print_row("---", *["--:"] * len(others))
