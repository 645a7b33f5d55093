"""The control routes, which no page may reach."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from web3_wallet_tester import __version__, limits
from web3_wallet_tester.binding import Binding
from web3_wallet_tester.control import Control
from web3_wallet_tester.errors import Code, WalletError, invalid
from web3_wallet_tester.script import provider_script
from web3_wallet_tester.tools import TOOLS
from web3_wallet_tester.values import Json, json_object, quantity
from web3_wallet_tester.wallet import Wallet

ROUTES = {
    "GET /api/status": "wallet_getStatus",
    "GET /api/pending": "wallet_getPendingRequests",
    "POST /api/approve": "wallet_approveRequest",
    "POST /api/reject": "wallet_rejectRequest",
    "POST /api/auto-approve": "wallet_setAutoApprove",
    "POST /api/wait": "wallet_waitForRequest",
}
RELAY_VERBS = ("open", "send", "poll", "close")
RELAY_BYTES = 3 * limits.MESSAGE_BYTES  # a page's message grows when it is quoted
OPEN_TO_PAGES = ("/provider.js", "/health")
STATUS: dict[int, int] = {
    Code.INVALID_PARAMS: 400,
    Code.NOT_FOUND: 404,
    Code.TIMED_OUT: 408,
    Code.LIMIT_EXCEEDED: 413,
    Code.DISCONNECTED: 502,
}


def names_this_machine(headers: Headers) -> bool:
    """Any other name for this address is a page's DNS rebinding."""
    return bool(re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", headers.get("host", "").lower()))


def comes_from_a_page(headers: Headers) -> bool:
    """No origin is trusted, not even localhost: that is where the dApp under test runs."""
    return "origin" in headers or headers.get("sec-fetch-site", "none") != "none"


def as_json(
    handle: Callable[[Request], Awaitable[object]],
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            result, status = await handle(request), 200
        except WalletError as error:
            result, status = error.as_failure(), STATUS.get(error.code, 422)
        return Response(json.dumps(result), status, media_type="application/json")

    return endpoint


async def while_connected(request: Request, job: Awaitable[object]) -> object:
    """A tool whose caller has gone must not go on to answer a request that comes later."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    work, gone = asyncio.ensure_future(job), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else None
    finally:
        work.cancel()
        gone.cancel()


def make_app(control: Control, mcp: ASGIApp) -> ASGIApp:
    binding, users = Binding(), control.users

    def user_in(request: Request) -> Wallet | None:
        return users.find(request.query_params["user"]) if "user" in request.query_params else None

    async def run_tool(request: Request, name: str = "") -> object:
        asked = name or request.path_params["tool"]
        if not (tool := TOOLS.get(asked) or TOOLS.get(f"wallet_{asked}")):
            raise WalletError(Code.NOT_FOUND, f"No such tool among {', '.join(TOOLS)}.")
        arguments = await arguments_in(request) if request.method == "POST" else {}
        return await while_connected(request, control.run(tool, arguments, user_in(request)))

    async def relay(request: Request) -> list[str]:
        """For a Playwright binding in another process."""
        fields = await arguments_in(request, RELAY_BYTES)
        document, url, verb = (fields.get(name) for name in ("document", "url", "verb"))
        if not isinstance(document, str) or verb not in RELAY_VERBS:
            raise invalid(f"Give `document`, a string, and `verb`: {', '.join(RELAY_VERBS)}.")
        if verb == "open" and not isinstance(url, str):
            raise invalid("To open a document, give its frame's `url`.")
        wallet = (verb == "open" and user_in(request)) or users.first
        handling = binding.handle(wallet, document, str(url), verb, fields.get("text", ""))
        return await control.until_stopping(handling)

    async def read_transaction(request: Request) -> object:
        """For a page's own RPC URL: eth_getTransactionByHash, as the provider answers it."""
        fields = await arguments_in(request)
        node = users.first.node_for(quantity(fields.get("chainId"), "chainId"))
        sightings, params = users.world.sightings, fields.get("params")
        return await sightings.read_for_a_page(node, "eth_getTransactionByHash", params)

    async def dismiss_users(_: Request) -> None:
        await users.dismiss_all_but_the_first()

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", "version": __version__})

    async def script(request: Request) -> Response:
        panel = control.wallet.settings.panel or "panel" in request.query_params
        binding_name = request.query_params.get("binding", "")
        if not re.fullmatch("[0-9]{1,9}", user := request.query_params.get("user", "1")):
            return JSONResponse(invalid("user must be a user's number.").as_failure(), 400)
        url = control.ws_url
        source = provider_script(url=url, binding=binding_name, panel=panel, user=int(user))
        headers = {"Cache-Control": "no-store", "Access-Control-Allow-Origin": "*"}
        return Response(source, headers=headers, media_type="text/javascript")

    router = Router(
        [
            Route("/mcp", mcp),
            Route("/health", health),
            Route("/provider.js", script),
            Route("/api/relay", as_json(relay), methods=["POST"]),
            Route("/api/transaction", as_json(read_transaction), methods=["POST"]),
            Route("/api/dismiss-users", as_json(dismiss_users), methods=["POST"]),
            Route("/api/tools/{tool}", as_json(run_tool), methods=["POST"]),
            *(
                Route(
                    route.split()[1],
                    as_json(partial(run_tool, name=tool)),
                    methods=route.split()[:1],
                )
                for route, tool in ROUTES.items()
            ),
        ]
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if not names_this_machine(headers):
            problem = "Call the wallet as 127.0.0.1 or localhost."
        elif comes_from_a_page(headers) and scope["path"] not in OPEN_TO_PAGES:
            problem = "A web page can't control the wallet. Send no Origin header."
        else:
            return await router(scope, receive, send)
        return await JSONResponse({"success": False, "error": problem}, 403)(scope, receive, send)

    return app


async def arguments_in(request: Request, limit: int = limits.MESSAGE_BYTES) -> Json:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > limit:
            raise WalletError(Code.LIMIT_EXCEEDED, "The body is too large.")
    if body and not request.headers.get("content-type", "").startswith("application/json"):
        raise invalid("Send JSON, with the header Content-Type: application/json.")
    try:
        return json_object(json.loads(body or b"{}"), "The body")
    except (ValueError, RecursionError):
        raise invalid("The body isn't JSON.") from None
