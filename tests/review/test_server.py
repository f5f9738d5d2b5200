"""Whom the server answers, and with what."""

import re
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import segnet
from tests import processes
from tests.exports import save
from tests.review.served import Client, Refused, saved, served, write_config, write_unlabelled
from tests.scans import make_case, on_grid, voxels


@pytest.fixture
def client():
    with served(write_unlabelled(2, "  classes: {liver: 1}\n")) as client:
        yield client


def test_it_answers_only_its_own_page_with_the_token(client):
    place = urlsplit(client.address)
    assert place.hostname == "127.0.0.1" and len(place.path) > 30

    def status(address=client.address + "api/overview", **headers):
        return client.http.get(address, headers=headers).status_code

    assert status() == status(Origin=f"http://{place.netloc}") == 200
    assert status(Host="localhost:9000", Origin="http://localhost:9000") == 200  # A tunnel.
    for host in ("example.invalid", "127.0.0.1.example.invalid", "localhost@example.invalid"):
        assert status(Host=host) == 403
    for origin in ("http://example.invalid", "null", "http://127.0.0.1:1"):
        assert status(Origin=origin) == 403
    for path in ("/", "/api/overview", "/main.js", f"{place.path[:-2]}/", "/é/"):
        assert status(f"http://{place.netloc}{path}") == 403
    headers = client.http.get(client.address).headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert headers["Cache-Control"] == "no-store"


def test_it_serves_its_cases_and_no_other_file(client):
    for path in ("config.yaml", "..%2Fsession.py", "%2E%2E/%2E%2E/api.py", "scans/Case00.mha"):
        assert client.http.get(client.address + path).status_code == 404
    for case in ("../scans/Case00", str(Path("scans/Case00.mha").absolute()), ""):
        with pytest.raises(Refused, match="there is no case"):
            client.get("masks", case=case, axis=0, index=0)
        with pytest.raises(Refused, match="there is no case"):
            client.paint(case, 0, (0, 1), (0, 1))


@pytest.mark.parametrize(
    "change",
    [{"runs": [0, 0, 0, 23]}, {"runs": [0, 0, 3, 2]}, {"runs": [0, 0, 0, 1, 0]}, {"value": 7}],
)
def test_a_stroke_that_does_not_fit_is_refused(client, change):
    stroke = {"axis": 0, "runs": [0, 0, 0, 1], "value": 1, "mode": "replace"}
    with pytest.raises(Refused, match="409"):
        client.edit("Case00", "paint", **stroke | change)
    assert client.states()["Case00"] == "none"


def test_slices_hold_the_scans_own_values_and_a_damaged_scan_fails_alone(client):
    Path("scans/Case01.mha").write_bytes(b"cut")
    with pytest.raises(Refused, match=r"Case01\.mha"):
        client.post("open", case="Case01")
    values = client.pixels("Case00", 1, 7)
    np.testing.assert_array_equal(values, voxels(make_case(0)[0])[::-1, 7])


def test_the_overview_tells_only_of_cases_that_have_changed(client):
    stamp = client.get("overview")["stamp"]
    client.paint("Case01", 0, (0, 1), (0, 1))
    assert [row["name"] for row in client.get("overview", since=stamp)["cases"]] == ["Case01"]


def test_a_folder_or_port_in_use_and_a_folder_of_labels_are_refused(client, cli):
    result = cli("review", "-c", "config.yaml", "--no-browser")
    assert result.exit_code == 2 and "another review is using" in result.stderr
    port = urlsplit(client.address).port
    result = cli("review", "-c", "config.yaml", "--port", port, "--set", "data.reviewed=other")
    assert result.exit_code == 2 and f"port {port} cannot be used" in result.stderr
    with pytest.raises(segnet.UserError, match="never changes those"):
        served("config.yaml", "data.reviewed=scans").__enter__()


@pytest.mark.slow
@processes.posix_only
def test_a_killed_server_loses_no_stroke_and_ctrl_c_ends_it_in_order():
    large = np.random.default_rng(0).integers(0, 99, (70, 250, 240), np.int16)
    save(on_grid(large), Path("scans/large.mha"))  # Its mask is written only after a pause.
    write_config("scans/{case}.mha", "  classes: {liver: 1}\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = []
    for index, ending in enumerate((signal.SIGKILL, signal.SIGINT)):
        process = processes.start("review", "-c", "config.yaml", "--no-browser", "--port", port)
        found = (re.search(rf"http://127.0.0.1:{port}/\S+", line) for line in process.stdout)
        addresses.append(next(filter(None, found))[0])
        Client(addresses[-1]).paint("large", index, (3, 6), (4, 9))
        process.send_signal(ending)
        result = processes.finish(process)
    assert result.returncode == 0 and "All is saved" in result.stdout
    assert (saved("large") == 1).sum() == 30 and addresses[0] != addresses[1]
