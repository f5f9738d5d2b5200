"""`review`: serving a session on the loopback address, until the user ends it."""

import logging
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from segnet.errors import UserError
from segnet.review.guard import Guard
from segnet.review.routes import application
from segnet.review.session import Session, open_session
from segnet.text import join_some, plural

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
# A browser keeps unsent strokes by port, so the next start should get the same one.
_USUAL_PORTS = (*range(8765, 8785), 0)


def review(config: Path, overrides: Sequence[str], port: int | None, browser: bool) -> None:
    with open_session(config, overrides) as session, serving(session, port) as address:
        cases = plural(len(session.cases), "case")
        log.info("Reviewing %s. Your work is saved in %s", cases, session.folder.path)
        log.info("Open %s", address)
        log.info("Whoever has this address sees the scans. Press Ctrl-C to end.")
        if browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(3600)
    if problems := session.shelf.problems:
        raise UserError(
            f"the masks of {join_some(problems)} lack their latest edits, which are kept apart",
            details=list(dict.fromkeys(problems.values())),
            remedy="mend that, and start net_segment review again to write them.",
        )
    log.info("All is saved in %s", session.folder.path)


@contextmanager
def serving(session: Session, port: int | None = None) -> Iterator[str]:
    """Yields the page's address. Port 0 is any that is free."""
    token = secrets.token_urlsafe(24)
    app = Guard(application(session, token), token)
    settings = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False
    )
    server = uvicorn.Server(settings)
    with _listener(port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def _listener(port: int | None) -> socket.socket:
    *first, last = _USUAL_PORTS if port is None else [port]
    for number in first:
        with suppress(OSError):
            return _bound(number)
    try:
        return _bound(last)
    except OSError as error:
        raise UserError(
            f"port {last} cannot be used: {error.strerror}",
            remedy="choose another with --port, or leave that out.",
        ) from error


def _bound(port: int) -> socket.socket:
    listener = socket.create_server((_HOST, port))
    # Connections inherit it. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
