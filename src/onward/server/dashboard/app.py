"""The dashboard's routes: signing in and out, pages, actions and files."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from onward.engine.sign_ins import LIFE_SECONDS
from onward.errors import Error, Refusal
from onward.operations.service import Service
from onward.rules.keys import hash_secret
from onward.rules.ledger import Caller, Origin
from onward.server.dashboard import pages, words
from onward.server.dashboard.access import Access, form_token, refuse_cross_site
from onward.server.dashboard.visit import Visit
from onward.server.gate import Gate, api_key_in, unauthenticated
from onward.wire import wording
from onward.wire.codes import CODES

HERE = Path(__file__).parent
ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
PRIVATE = {"content-security-policy": POLICY, "cache-control": "no-store"}

Page = Callable[[Visit], Awaitable[dict[str, Any]]]
Endpoint = Callable[[Request], Awaitable[Response]]


class Dashboard:
    def __init__(self, service: Service, gate: Gate, access: Access) -> None:
        self._service, self._settings, self._gate, self._access = service, service.settings, gate, access
        self._root = urlsplit(self._settings.public_base_url).path.rstrip("/") + "/ui"
        self._assets = {name: (HERE / "static" / name).read_bytes() for name in ASSETS}
        self._templates = Environment(
            loader=FileSystemLoader(HERE / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {"ui": self._root, "wording": wording, "words": words, "now": service.now}
        self._templates.globals["is_local"] = access.owner is not None
        self._templates.globals["edition"] = sha256(b"".join(self._assets.values())).hexdigest()[:12]

    def routes(self) -> list[Route]:
        def shown(path: str, endpoint: Endpoint, method: str = "GET") -> Route:
            return Route("/ui" + path, partial(self._explaining, endpoint), methods=[method])

        async def to_overview(request: Request) -> Response:
            return self._redirect("")

        return [
            Route("/", to_overview),
            Route("/ui/", to_overview),
            Route("/ui/static/{name}", self._asset),
            Route("/ui/links", self._new_link, methods=["POST"]),
            shown("/enter", self._enter),
            shown("/sign-in", self._sign_in_form),
            shown("/sign-in", self._sign_in, "POST"),
            shown("/sign-out", self._sign_out, "POST"),
            shown("/workflows/{workflow_id}", self._act, "POST"),
            shown("/workflows/{workflow_id}/files/{sha256}", self._file),
            *(shown(path, partial(self._show, page)) for path, page in pages.PAGES.items()),
        ]

    async def _explaining(self, endpoint: Endpoint, request: Request) -> Response:
        request.state.caller = None
        try:
            return await endpoint(request)
        except Error as error:
            status = CODES[error.code].status
            return self._render(request, "sign_in" if status == 401 else "problem", status, problem=error.message)

    async def _show(self, page: Page, request: Request) -> Response:
        visit = await self._visit(request)
        return self._render(request, page.__name__, visit=visit, **await page(visit))

    async def _act(self, request: Request) -> Response:
        visit, form = await self._visit(request), await self._form(request)
        try:
            await pages.act(visit, form)
        except Refusal as refusal:
            status, shown = CODES[refusal.code].status, await pages.workflow(visit)
            return self._render(request, "workflow", status, visit=visit, problem=refusal.message, form=form, **shown)
        return self._redirect(f"/workflows/{visit.path['workflow_id']}?done={form['action']}")

    async def _file(self, request: Request) -> Response:
        visit = await self._visit(request)
        disposition = f"attachment; filename*=UTF-8''{quote(visit.query.get('name', 'file'), safe='')}"
        headers = PRIVATE | {"content-disposition": disposition, "content-security-policy": "sandbox"}
        return Response(await visit.call("get_file", **visit.path), 200, headers, "application/octet-stream")

    async def _asset(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in ASSETS:
            raise Refusal("NOT_FOUND", "The dashboard has no such file.")
        return Response(self._assets[name], 200, {"cache-control": "max-age=31536000, immutable"}, ASSETS[name])

    async def _new_link(self, request: Request) -> Response:
        """For `onward ui`, which sends a key and opens the link that comes back."""
        api_key = api_key_in(request.scope["onward"].headers)
        caller = await self._service.authenticate(api_key)
        self._count(request, caller, api_key)
        if caller is None:
            raise unauthenticated()
        return JSONResponse({"link": await self._access.issue("link", hash_secret(api_key))}, 201, PRIVATE)

    async def _enter(self, request: Request) -> Response:
        self._count(request, None, "")
        key_hash = await self._access.spend("link", request.query_params.get("link", ""))
        return await self._admit(request, key_hash, "", "That link has been used or has expired. Run onward ui again.")

    async def _sign_in_form(self, request: Request) -> Response:
        return self._render(request, "sign_in")

    async def _sign_in(self, request: Request) -> Response:
        self._count(request, None, "")
        form = await self._form(request)
        key_hash, back = hash_secret(form.get("key", "").strip()), form.get("back", "")
        problem = "That key is unknown or revoked. Check it, or ask an administrator for another."
        return await self._admit(request, key_hash, back if back.startswith("/") else "", problem)

    async def _admit(self, request: Request, key_hash: str | None, path: str, problem: str) -> Response:
        if not (key_hash and await self._access.caller_of_key(key_hash)):
            raise Refusal("UNAUTHENTICATED", problem)
        response = self._redirect(path)
        response.set_cookie(
            self._cookie_name(request),
            await self._access.issue("cookie", key_hash),
            max_age=LIFE_SECONDS["cookie"],
            path=self._root,
            secure=self._base_url(request).startswith("https:"),
            httponly=True,
            samesite="lax",  # so that a link in an alert opens signed in
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        await self._form(request)
        await self._access.spend("cookie", self._cookie(request))
        response = self._redirect("/sign-in")
        response.delete_cookie(self._cookie_name(request), self._root)
        return response

    async def _visit(self, request: Request) -> Visit:
        cookie = self._cookie(request)
        caller = await self._access.caller_of_cookie(cookie) if cookie else None
        request.state.caller = caller = caller or await self._gate.identify({}, "")  # demo mode needs no key
        self._count(request, caller, cookie)
        if caller is None:
            raise Refusal("UNAUTHENTICATED", "Your sign-in has ended." if cookie else "")
        query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        return Visit(self._service, Origin(caller, request.scope["onward"].request_id), request.path_params, query)

    async def _form(self, request: Request) -> dict[str, str]:
        body = await request.scope["onward"].body(self._settings.max_request_bytes)
        form = dict(parse_qsl(body.decode(errors="replace")))
        refuse_cross_site(request.headers, self._base_url(request), self._cookie(request), form.get("token", ""))
        return form

    def _count(self, request: Request, caller: Caller | None, secret: str) -> None:
        self._gate.admit(caller, secret, request.client.host if request.client else "")

    def _base_url(self, request: Request) -> str:
        return str(request.scope["onward"].base_url(self._settings.public_base_url))

    def _cookie_name(self, request: Request) -> str:
        """Browsers share cookies between a host's ports, and two dashboards must not sign each other out."""
        port = self._base_url(request).rpartition(":")[2]
        return f"onward_{port}" if port.isdigit() else "onward"

    def _cookie(self, request: Request) -> str:
        return request.cookies.get(self._cookie_name(request), "")

    def _redirect(self, path: str) -> Response:
        return RedirectResponse(self._root + path, 303, PRIVATE)

    def _render(self, request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
        here = request.scope["path"].removeprefix("/ui")
        is_page = here.startswith(("/workflows", "/queue", "/handoffs"))
        common = {
            "caller": request.state.caller,
            "token": form_token(self._cookie(request)),
            "base_url": self._base_url(request),
            "here": here,
            "back": f"{here}?{request.scope['query_string'].decode('latin-1')}".rstrip("?") if is_page else "",
            "problem": "",
            "form": {},
        }
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(common | values), status, PRIVATE)
