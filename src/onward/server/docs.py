"""The pages in which the server describes itself. They need no key, and nothing from the internet."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from onward.server.openapi import openapi
from onward.settings import Settings

REFERENCES = ("api-reference.md", "error-codes.md", "checkpoint-schema.md", "recovery-examples.md")
_GUIDES = {
    "/skill.md": "skill.md",
    "/api/v1/skill.md": "skill.md",
    **{f"/references/{name}": name for name in REFERENCES},
}
_VIEWERS = {"/docs": "swagger.html", "/redoc": "redoc.html"}
_ASSETS = ("swagger_bundle.js", "swagger_style.css", "redoc.js")
_BASE_URL = "{{PUBLIC_BASE_URL}}"
_CACHED = {"Cache-Control": "public, max-age=60"}
# Keys get typed into these pages, so their scripts may talk to this server only.
_SELF_CONTAINED = "default-src 'self' 'unsafe-inline' data: blob:"


def documentation_pages(settings: Settings) -> list[Route]:
    @cache
    def rendered(name: str) -> str:
        from onward.server.reference import render  # A server that is never asked need not load Jinja.

        return render(name, settings, _BASE_URL)

    @cache
    def schema_json() -> str:
        return json.dumps(openapi(settings))

    # Plain functions, so Starlette runs them in threads and a first rendering delays no write.
    def guide(request: Request) -> Response:
        base_url = request.scope["onward"].base_url(settings.public_base_url)
        text = rendered(_GUIDES[request.scope["onward"].route]).replace(_BASE_URL, base_url)
        return Response(text, media_type="text/markdown", headers=_CACHED)

    def viewer(request: Request) -> Response:
        policy = {"Content-Security-Policy": f"{_SELF_CONTAINED} {settings.public_base_url.rstrip('/')}".strip()}
        return Response(rendered(_VIEWERS[request.scope["onward"].route]), media_type="text/html", headers=policy)

    def schema(request: Request) -> Response:
        return Response(schema_json(), media_type="application/json")

    return [
        Route("/openapi.json", schema),
        *(Route(path, guide) for path in _GUIDES),
        *(Route(path, viewer) for path in _VIEWERS),
        *(Route(f"/docs/{name}", _asset) for name in _ASSETS),
    ]


def _asset(request: Request) -> Response:
    package = find_spec("offapi")  # Not imported: that would keep every script that it ships in memory.
    assert package and package.origin
    return FileResponse(Path(package.origin).with_name(Path(request.scope["onward"].route).name))
