"""A review on the loopback address, and the calls that its page makes."""

import itertools
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
import SimpleITK as sitk

from segnet.review.server import serving
from segnet.review.session import open_session
from tests.exports import save
from tests.scans import make_case

NOT_DRAWN = 254
_IDS = itertools.count()
_STUCK_SECONDS = 600  # Only so that a hang fails the test; nothing is timed.


def write_unlabelled(count=4, more=""):
    """`more` continues the data section."""
    for number in range(count):
        save(make_case(number)[0], Path(f"scans/Case{number:02}.mha"))
    return write_config("scans/{case}.mha", more)


def write_config(images, more=""):
    config = Path("config.yaml")
    config.write_text(f"model_dir: run\ndevice: cpu\nthreads: 1\ndata:\n  images: {images}\n{more}")
    return config


@contextmanager
def served(config="config.yaml", *overrides, port=0):
    with open_session(Path(config), overrides) as session, serving(session, port) as address:
        client = Client(address)
        with client.http:
            yield client


class Refused(Exception):
    pass


class Client:
    def __init__(self, address):
        self.address, self.http = address, requests.Session()
        self.http.trust_env = False  # No proxy.

    def get(self, call, **query):
        return _answer(self.http.get(f"{self.address}api/{call}", params=query))

    def post(self, call, **body):
        return _answer(self.http.post(f"{self.address}api/{call}", json=body))

    def edit(self, case, kind, **more):
        return self.post("edit", **{"id": str(next(_IDS)), "case": case, "kind": kind, **more})

    def paint(self, case, index, rows, columns, value=1, mode="replace", **more):
        """A rectangle in an axial slice. These are counted from the top."""
        runs = [number for row in range(*rows) for number in (index, row, *columns)]
        return self.edit(case, "paint", axis=0, runs=runs, value=value, mode=mode, **more)

    def accept(self, case, index=None):
        prediction = self.get("status", case=case)["prediction"]
        where = None if index is None else [0, index]
        return self.edit(case, "accept", slice=where, prediction=prediction)

    def pixels(self, case, axis, index):
        axes = self.post("open", case=case)["scan"]["axes"]
        query = {"case": case, "axis": axis, "index": index}
        data = self.http.get(f"{self.address}api/image", params=query).content
        low, step = np.frombuffer(data[:8], "<f4")
        shape = [own["size"] for number, own in enumerate(axes) if number != axis]
        return low + step * np.frombuffer(data[8:], "<u2").reshape(shape)

    def states(self):
        return {row["name"]: row["state"] for row in self.get("overview")["cases"]}

    def wait_until(self, holds, **query):
        end = time.monotonic() + _STUCK_SECONDS
        while not holds(overview := self.get("overview", **query)):
            assert time.monotonic() < end and not overview["prediction_problem"], overview
            time.sleep(0.2)
        return overview


def _answer(response):
    if not response.ok:
        raise Refused(f"{response.status_code} {response.text}")
    return response.json()


def saved(case):
    """As ITK reads it, with the slices in the page's order."""
    return np.flip(sitk.GetArrayFromImage(sitk.ReadImage(f"reviewed/{case}.seg.nrrd")), 0)
