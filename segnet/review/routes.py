"""The addresses that the page calls. A request names a case, and never a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from segnet.errors import UserError, first_line
from segnet.review import edits
from segnet.review.answers import CaseStatus, MaskSlice, OpenedCase
from segnet.review.history import Version
from segnet.review.open_case import OpenCase
from segnet.review.session import Session

_PAGE = Path(__file__).parent / "page"
# Not from `mimetypes`, since on Windows the registry often calls scripts plain text.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


class _Since(BaseModel):
    since: int = 0
    case: str | None = None


class _Named(BaseModel):
    case: str
    upcoming: str | None = None


class _Slice(BaseModel):
    case: str
    axis: edits.Axis
    index: NonNegativeInt
    channel: NonNegativeInt = 0


class _NewClass(BaseModel):
    name: str


class _Class(BaseModel):
    value: int


class _ChangedClass(_NewClass, _Class):
    colour: Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]


class _Training(BaseModel):
    seconds: Annotated[float, Field(ge=1, le=7 * 86400)]
    afresh: bool = False


class _Versions(BaseModel):
    versions: list[Version]


def application(session: Session, token: str) -> Starlette:
    def sliced(asked: _Slice) -> OpenCase:
        view = (case := session.case(asked.case)).view
        if asked.index >= view.shape[asked.axis] or asked.channel >= len(view.info.channels):
            raise UserError(f"{asked.case} has no such slice", remedy="reload the page.")
        return case

    def versions(asked: _Named) -> _Versions:
        return _Versions(versions=session.case(asked.case).saved.history.versions())

    classes = session.classes
    calls = [
        _route("GET", "overview", _Since, lambda a: session.overview(a.since, a.case)),
        _route("GET", "status", _Named, lambda a: CaseStatus.of(session.case(a.case))),
        _route(
            "GET", "image", _Slice, lambda a: sliced(a).view.slice_bytes(a.channel, a.axis, a.index)
        ),
        _route("GET", "masks", _Slice, lambda a: MaskSlice.of(sliced(a), a.axis, a.index)),
        _route("GET", "versions", _Named, versions),
        _route("POST", "open", _Named, lambda a: OpenedCase.of(session.open(a.case, a.upcoming))),
        _route("POST", "edit", edits.Edit, lambda a: CaseStatus.of(session.edit(a))),
        _route("POST", "add-class", _NewClass, lambda a: classes.add(a.name)),
        _route(
            "POST",
            "change-class",
            _ChangedClass,
            lambda a: classes.change(a.value, a.name, a.colour),
        ),
        _route("POST", "remove-class", _Class, lambda a: session.remove_class(a.value)),
        _route("POST", "train", _Training, lambda a: session.train(a.seconds, a.afresh)),
        _route("POST", "stop", dict, lambda _: session.trainer.stop()),
    ]
    files = [_file(file) for file in _PAGE.iterdir() if file.suffix in _TYPES]
    return Starlette(routes=[Mount(f"/{token}", routes=[*files, *calls])])


def _file(file: Path) -> Route:
    async def endpoint(_: Request) -> Response:
        return Response(file.read_bytes(), media_type=_TYPES[file.suffix])

    return Route("/" if file.name == "index.html" else f"/{file.name}", endpoint)


def _route(
    method: str, name: str, kind: Any, work: Callable[[Any], BaseModel | bytes | None]
) -> Route:
    adapter = TypeAdapter(kind)

    async def endpoint(request: Request) -> Response:
        try:
            if method == "GET":
                asked = adapter.validate_python(dict(request.query_params))
            else:
                asked = adapter.validate_json(await request.body())
        except ValidationError as error:
            return _refusal(400, f"the request is malformed: {error.errors()[0]['msg']}")
        try:
            answer = await run_in_threadpool(work, asked)
        except UserError as error:
            return _refusal(409, str(error))
        except (OSError, MemoryError) as error:  # These may pass, so the page tries again.
            is_disk = isinstance(error, OSError)
            return _refusal(503, first_line(error) if is_disk else "there is not enough memory")
        if isinstance(answer, bytes):
            return Response(answer, media_type="application/octet-stream")
        return Response(answer.model_dump_json() if answer else "{}", media_type="application/json")

    return Route(f"/api/{name}", endpoint, methods=[method])


def _refusal(status: int, words: str) -> Response:
    return JSONResponse({"error": words}, status)
