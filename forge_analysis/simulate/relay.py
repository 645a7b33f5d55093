"""Stands between our Anvil and a forked node, and passes on only reads.

Anvil tells whoever asks which URL it forks. Behind the relay that is a local one, with no key.
"""

from __future__ import annotations

import json
import re
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from forge_test_mcp import MALFORMED, Code, Json, Project, ToolError

READS = re.compile(
    r"net_version|eth_(chainId|blockNumber|gasPrice|maxPriorityFeePerGas|feeHistory|call"
    r"|get(Balance|Code|StorageAt|TransactionCount|Account|AccountInfo|Proof|Logs|BlockByNumber"
    r"|BlockByHash|BlockReceipts|TransactionByHash|TransactionReceipt))"
)
SECONDS_FOR_A_READ = 30
TURNS = threading.Semaphore(4)  # Anvil asks for dozens of things at once


class Endpoint(NamedTuple):
    url: str
    authorization: str


def endpoint_of(project: Project, alias: str) -> Endpoint:
    if not project.job.settings.allow_fork:
        hint = "Ask the user to start the server with --allow-fork, or call again without fork."
        raise ToolError(Code.INVALID_ARGUMENTS, "fork needs the server's --allow-fork.", hint)
    endpoints = project.config.get("rpc_endpoints") or {}
    if alias not in endpoints:
        hint = f"Give one of: {', '.join(endpoints)}." if endpoints else "Add one to foundry.toml."
        raise ToolError(Code.INVALID_ARGUMENTS, "fork is no alias in rpc_endpoints.", hint)

    def variable(found: re.Match[str]) -> str:
        if not project.variables.get(found[1]):
            message = f"The endpoint {alias} needs the variable {found[1]}, which isn't set."
            raise ToolError(Code.CONFIG_ERROR, message, "Set it in .env, and call again.")
        return project.variables[found[1]]

    entry = (
        endpoints[alias] if isinstance(endpoints[alias], dict) else {"endpoint": endpoints[alias]}
    )
    first = entry.get("endpoint") or next(iter(entry.get("endpoints") or ()), "")
    url, auth = (
        re.sub(r"\$\{(\w+)\}", variable, each) for each in (first, entry.get("auth") or "")
    )
    if not url.startswith(("http://", "https://")):
        hint = "Give an alias with an http or https URL."
        raise ToolError(Code.CONFIG_ERROR, f"The endpoint {alias} isn't reached by HTTP.", hint)
    return Endpoint(url, auth)


def answer_to(request: Json, endpoint: Endpoint) -> object:
    """The text of a failure stays here, since it may hold the URL."""
    error = {"code": -32601, "message": "Only reads reach the forked node."}
    if READS.fullmatch(str(request.get("method"))):
        headers = {"Content-Type": "application/json", "User-Agent": "forge-test-mcp"}
        headers |= {"Authorization": endpoint.authorization} if endpoint.authorization else {}
        read = urllib.request.Request(endpoint.url, json.dumps(request).encode(), headers)
        try:
            with TURNS, urllib.request.urlopen(read, timeout=SECONDS_FOR_A_READ) as response:
                return json.load(response)
        except (OSError, *MALFORMED) as failure:
            why = getattr(failure, "code", "") or type(failure).__name__
            code = why if why == HTTPStatus.TOO_MANY_REQUESTS else -32603  # then Anvil tries again
            error = {"code": code, "message": f"The forked node didn't answer ({why})."}
    return {"jsonrpc": "2.0", "id": request.get("id"), "error": error}


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def relay_to(endpoint: Endpoint) -> Iterator[str]:
    """Gives the relay's own URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if isinstance(asked, list):
                body = json.dumps([answer_to(each, endpoint) for each in asked]).encode()
            else:
                body = json.dumps(answer_to(asked, endpoint)).encode()
            with suppress(ConnectionError):  # Anvil has ended
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """stderr is for our own faults."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
