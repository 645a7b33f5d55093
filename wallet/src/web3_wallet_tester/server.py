"""Runs a wallet with its two ports, until a signal or the end of stdin."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from web3_wallet_tester import __version__, limits
from web3_wallet_tester.bridge import serve_page
from web3_wallet_tester.control import Control
from web3_wallet_tester.errors import invalid
from web3_wallet_tester.mcp_endpoint import McpEndpoint
from web3_wallet_tester.permissions import lasting_secret
from web3_wallet_tester.settings import ServerOptions, Settings
from web3_wallet_tester.users import Users, open_users
from web3_wallet_tester.web import make_app

HOST = "127.0.0.1"
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGINT", "SIGHUP")]


class QuietServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, and end the process before Anvil is stopped."""
        yield


def listen(port: int, flag: str) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise invalid(f"Port {port} can't be used: {reason}. Choose another with {flag}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def by_port(users: Users, control_app: ASGIApp, ws_port: int) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        for_pages = scope["server"][1] == ws_port
        if scope["type"] == "websocket":
            connection = WebSocket(scope, receive, send)
            await (serve_page(users, connection) if for_pages else connection.close())
        else:
            wrong_port = PlainTextResponse("This port is the provider's WebSocket.", 426)
            await (wrong_port if for_pages else control_app)(scope, receive, send)

    return app


def on_signals(action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(action))


def on_end_of_stdin(action: Callable[[], object]) -> None:
    """In a thread, since an event loop can't watch every kind of stdin."""
    loop = asyncio.get_running_loop()

    def watch() -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        with suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(action)

    threading.Thread(target=watch, daemon=True).start()


async def serve(settings: Settings, options: ServerOptions) -> None:
    stopping = asyncio.Event()
    on_signals(stopping.set)
    if options.exit_with_stdin and not options.stdio:  # MCP's reader watches it then
        on_end_of_stdin(stopping.set)
    async with AsyncExitStack() as stack:
        sockets = [
            stack.enter_context(listen(options.port, "--port")),
            stack.enter_context(listen(options.ws_port, "--ws-port")),
        ]
        port, ws_port = (each.getsockname()[1] for each in sockets)
        base_url = f"http://{HOST}:{port}"
        starting = asyncio.ensure_future(stack.enter_async_context(open_users(settings)))
        stopped = asyncio.create_task(stopping.wait())
        stopped.add_done_callback(lambda _: starting.cancel())  # a fork may take long to start
        await asyncio.wait([starting])
        if starting.cancelled():
            return
        users = starting.result()
        users.first.permissions.secret = lasting_secret() + str(ws_port).encode()
        control = Control(users, users.first, f"ws://{HOST}:{ws_port}")
        control.stopping = stopping
        mcp = McpEndpoint(control, base_url)
        stack.push_async_callback(mcp.close)
        config = uvicorn.Config(
            by_port(users, make_app(control, mcp), ws_port),
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            ws="websockets-sansio",
            ws_max_size=limits.MESSAGE_BYTES,
            ws_per_message_deflate=False,
            ws_ping_interval=None,  # a page stopped in a debugger keeps its requests
            timeout_graceful_shutdown=1,
        )
        web = QuietServer(config)
        serving = asyncio.create_task(web.serve(sockets))
        greeting = (json_line if options.json else banner)(control, base_url)
        print(greeting, file=sys.stderr if options.stdio else sys.stdout, flush=True)
        if options.stdio:
            from web3_wallet_tester.mcp_server import serve_stdio  # slow, as McpEndpoint says

            talking = asyncio.create_task(serve_stdio(control, base_url))
            talking.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        web.should_exit = True
        await serving
    if options.stdio and not talking.done():
        os._exit(0)  # the SDK's reader would wait for stdin to close


def json_line(control: Control, base_url: str) -> str:
    wallet = control.wallet
    chains = [
        {"chainId": id_, "rpcUrl": node.name, "added": id_ not in wallet.not_added}
        for id_, node in wallet.nodes.items()
    ]
    places = {"url": base_url, "wsUrl": control.ws_url}
    return json.dumps(
        {"version": __version__, **places, "address": wallet.signer.address, "chains": chains}
    )


def banner(control: Control, base_url: str) -> str:
    wallet = control.wallet
    rows = [
        ("account", f"{wallet.signer.address}, {wallet.policy.mode} approval"),
        *((f"chain {id_}", node.name) for id_, node in wallet.nodes.items()),
        ("MCP", f"{base_url}/mcp"),
        ("provider", f"{base_url}/provider.js, which connects to {control.ws_url}"),
    ]
    return "\n".join([*(f"{name:13}{value}" for name, value in rows), "The wallet is ready."])
