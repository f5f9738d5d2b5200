"""How quick the review page is with a large CT, in Chromium with no GPU.

Each time is taken in the page, from the key or the pointer to the frame that shows the result. The
server is a real `net_segment review`. Its training learns from small scans, with the same cores.

The CPU time is that of the server and the browser together meanwhile, in Linux's ticks of 10 ms.
It holds on a busy machine too.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import SimpleITK as sitk
from playwright.sync_api import CDPSession, Page, expect, sync_playwright

from benchmarks import generated, runs
from benchmarks.arguments import add_overrides
from benchmarks.measuring import print_header, print_row
from segnet.errors import UserError
from segnet.volumes.geometry import as_triple

SMOKE = {"size": [48, 40, 64], "set": ["training.steps=20", "threads=1"]}
_ORGAN = generated.Organ((-0.3, 0, 0), (0.35, 0.4, 0.5), (140,))
_CT = generated.Anatomy((64, 64, 40), (6, 6, 7.5), (_ORGAN,), (40,), air=-1000)
_REPEATS, _READING_MS, _WAIT_MS = 12, 4000, 900_000

# It resolves with the milliseconds from an event to the end of the first frame that passes a test.
_WATCH = """([kind, selector]) => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  window.measured = new Promise((done) => addEventListener(kind, async ({ timeStamp }) => {
    do await frame(); while (!document.querySelector(selector));
    done(performance.now() - timeStamp);
  }, { once: true, capture: true }));
}"""
_SHOWN = "main:has(#curtain[hidden]) .large .picture[aria-busy=false]"


class Times(NamedTuple):
    waited_ms: float
    cpu_ms: float


@dataclass(frozen=True)
class Review:
    page: Page
    browser: CDPSession
    server_pid: int

    def timed(self, event: str, act: Callable[[], None], selector: str = _SHOWN) -> Times:
        self.page.evaluate(_WATCH, [event, selector])
        before = self._cpu_seconds()
        act()
        return Times(self.page.evaluate("measured"), 1000 * (self._cpu_seconds() - before))

    def press(self, key: str) -> Times:
        return self.timed("keydown", partial(self.page.keyboard.press, key))

    def open(self, name: str, alone: bool = True) -> Times:
        """If it is `alone` in the list, no other case is read ahead."""
        self.page.fill("#search", name if alone else name[:-1])
        return self.press("Enter")

    def _cpu_seconds(self) -> float:
        processes = self.browser.send("SystemInfo.getProcessInfo")["processInfo"]
        fields = Path(f"/proc/{self.server_pid}/stat").read_text().rpartition(")")[2].split()
        return float(sum(own["cpuTime"] for own in processes) + sum(map(int, fields[11:13])) / 100)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=int, nargs=3, default=[512, 512, 300], metavar="N")
    parser.add_argument("--time", type=float, default=1, help="minutes of training")
    add_overrides(parser)


def run(options: argparse.Namespace, scratch: Path) -> None:
    config = _write_project(tuple(options.size), scratch)
    print_header("What", "Median, ms", "Slowest, ms", "Mean CPU time, ms")
    with _review(config, options.set) as review:
        page = review.page
        for name, words in (("large-1", "uncompressed"), ("large-3", ".nii.gz")):
            _print(f"Opening a case, {words}", [review.open(name)])
        review.open("large-1", alone=False)
        page.wait_for_timeout(_READING_MS)
        _print("Opening the next case of the list", [review.press("n")])
        _work(review, "")
        page.fill("#minutes", str(options.time))
        review.open("large-1")
        page.click("#train")
        expect(page.locator("#stage")).not_to_contain_text("Reading", timeout=_WAIT_MS)
        _work(review, ", in training")
        expect(page.locator("#guide")).to_contain_text("Pale masks", timeout=_WAIT_MS)
        page.wait_for_timeout(_READING_MS)
        review.press("a")
    with _review(config, options.set) as review:
        _print("Opening a case with a prediction and a saved mask", [review.open("large-1")])


def _write_project(size: tuple[int, ...], scratch: Path) -> Path:
    cases = generated.write_cases(_CT, 2, scratch / "scans")
    spacing = [
        mm * few / many for mm, few, many in zip(_CT.spacing_mm, _CT.size, size, strict=True)
    ]
    x, y, z = spacing
    large = replace(_CT, size=as_triple(size), spacing_mm=(x, y, z))
    scan = sitk.Cast(generated.make_case(large, 0)[0], sitk.sitkInt16)
    for name in ("large-1_image.mha", "large-2_image.mha", "large-3_image.nii.gz"):
        sitk.WriteImage(scan, cases.folder / name)
    data = {"images": str(cases.folder / "{case}_image.*"), "validation": 0, "modality": "ct"}
    return runs.write_config(scratch / "review", cases, data)


@contextmanager
def _review(config: Path, overrides: list[str]) -> Iterator[Review]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        raise UserError("Chromium is not installed", remedy="install it.")
    command = [sys.executable, "-m", "segnet", "review", "-c", str(config), "--no-browser"]
    command += ["--port=0", *(f"--set={own}" for own in overrides)]
    # Or Chromium would leave files in the user's home.
    folders = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(config.parent))
    with (
        subprocess.Popen(command, cwd=runs.CHECKOUT, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            found = (re.search(r"http://\S+", line) for line in server.stdout or ())
            browser = playwright.chromium.launch(
                executable_path=program, env={**os.environ, **folders}
            )
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(_WAIT_MS)
            page.goto(next(filter(None, found))[0])
            page.wait_for_selector(_SHOWN)
            yield Review(page, browser.new_browser_cdp_session(), server.pid)
            page.wait_for_selector("#saving[data-state=saved]")
        finally:
            server.terminate()
            server.communicate()


def _work(review: Review, when: str) -> None:
    page, mouse = review.page, review.page.mouse
    steps, jumps, brush, saving = [], [], [], []
    for number in range(_REPEATS):
        page.locator(".large .strip").hover(position={"x": 7, "y": 40 + 50 * number})
        jumps.append(review.timed("pointerdown", mouse.down))
        mouse.up()
        page.wait_for_timeout(200)
        steps.append(review.press("ArrowDown"))
    mouse.move(400, 300)
    for number in range(_REPEATS):
        mouse.down()
        move = partial(mouse.move, 400 + 20 * (number + 1), 300 + 80 * (number % 2))
        brush.append(review.timed("pointermove", move))
        saving.append(review.timed("pointerup", mouse.up, "#saving[data-state=saved]"))
    _print(f"The next slice{when}", steps)
    _print(f"A far slice, not fetched ahead{when}", jumps)
    _print(f"The brush{when}", brush)
    _print(f"A stroke is on the disk{when}", saving)
    for _ in range(_REPEATS):  # Or the large scan would train too.
        page.keyboard.press("Control+z")
    page.wait_for_timeout(_READING_MS)


def _print(what: str, times: list[Times]) -> None:
    waited, cpu = zip(*times, strict=True)
    slowest = f"{max(waited):,.0f}" if times[1:] else ""
    print_row(what, f"{median(waited):,.0f}", slowest, f"{fmean(cpu):,.0f}")
