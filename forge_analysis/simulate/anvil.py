"""An Anvil that we start and end, on a free local port."""

from __future__ import annotations

import json
import math
import os
import re
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection, HTTPException
from typing import Any

from forge_analysis.long_runs.side_job import SideJob
from forge_test_mcp import POLL_SECONDS, UNSET, Code, Job, Json, ToolError, run_process

LISTENING = re.compile(rb"Listening on 127\.0\.0\.1:(\d+)\s")
# Gas is free here, and a contract that is too large is deployed all the same, to be reported.
FLAGS = (
    *("--port=0", "--host=127.0.0.1", "--auto-impersonate", "--no-cors"),
    "--block-base-fee-per-gas=0",
    *("--disable-code-size-limit", "--disable-block-gas-limit", "--no-request-size-limit"),
)
KEPT_VARIABLES = ("PATH", "SYSTEMROOT", "TMPDIR")
Call = tuple[str, Sequence[object]]  # a method and its parameters


class Anvil:
    """It starts at once, so that it is ready when `url` is first needed."""

    def __init__(self, job: Job, binary: str, fork_url: str | None) -> None:
        self.job, self.limit = job, SideJob(job, math.inf)
        self.port, self.said, self.is_listening = 0, b"", threading.Event()
        argv = [binary, *FLAGS]
        if fork_url:
            argv += [f"--fork-url={fork_url}", "--no-storage-caching"]
        variables = {name: UNSET for name in os.environ if name not in KEPT_VARIABLES}
        variables["HOME"] = str(job.scratch)
        self.pool = ThreadPoolExecutor(1)
        self.process = self.pool.submit(
            run_process, self.limit, argv, job.scratch, variables, sift=self.watch_for_the_port
        )

    def stop(self) -> None:
        """Without waiting for its end."""
        self.limit.end_within(0)

    def close(self) -> None:
        self.stop()
        self.pool.shutdown()

    def watch_for_the_port(self, chunk: bytes) -> bytes:
        """After that, Anvil only logs each request."""
        if self.is_listening.is_set():
            return b""
        self.said += chunk
        if found := LISTENING.search(self.said):
            self.port = int(found[1])
            self.is_listening.set()
        return chunk

    @cached_property
    def url(self) -> str:
        while not self.is_listening.wait(POLL_SECONDS):
            self.job.check()
            if self.process.done():
                said = self.process.exception() or self.process.result().stderr.strip()
                raise ToolError(Code.ANVIL_FAILED, "Anvil didn't start.", stderr=str(said))
        return f"http://127.0.0.1:{self.port}"

    def replies_to(self, calls: Iterable[Call]) -> list[Json]:
        """All in one request. Anvil may run them in any order."""
        self.job.check()
        batch = [
            {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}
            for number, (method, parameters) in enumerate(calls)
        ]
        if not batch:
            return []
        seconds = self.job.settings.timeout
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=seconds)) as anvil:
            try:
                anvil.request("POST", "/", json.dumps(batch), {"Content-Type": "application/json"})
                return sorted(json.load(anvil.getresponse()), key=lambda reply: reply["id"])
            except (OSError, HTTPException) as error:
                self.job.check()
                raise ToolError(Code.ANVIL_FAILED, f"Anvil stopped answering: {error}.") from None

    def results_of(self, calls: Iterable[Call]) -> list[Any]:
        replies = self.replies_to(calls)
        for error in (each["error"] for each in replies if "error" in each):
            raise ToolError(Code.ANVIL_FAILED, f"Anvil says: {error['message']}")
        return [each["result"] for each in replies]

    def ask(self, method: str, *parameters: object) -> Any:
        return self.results_of([(method, parameters)])[0]
