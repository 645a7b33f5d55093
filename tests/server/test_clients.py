"""Official clients, under the oldest and the newest protocol version.

Each cancels a test that would sleep for ten minutes. Calls take turns, so the next one is answered
only if the cancel ended forge.
"""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
import support
from mcp import Client, StdioServerParameters
from support import VM, contains

from devtools import client, toolchain

OLDEST, NEWEST = "2024-11-05", "2026-07-28"
TOOLS = [tool.name for tool in support.TOOLS if tool.annotations]
SUITE = """contract A {
    function test_endless() public { vm.sleep(600000); }
    function test_quick() public { revert("boom"); }
}"""
FAILED = {"status": "failed", "failures": [{"reason": "boom", "at": "test/A.t.sol:3"}]}


@pytest.fixture
def command(project):
    return client.server_command(project.write({"test/A.t.sol": VM + SUITE}).root)


def node(*words, cwd=None):
    done = subprocess.run(["node", *words], stdout=subprocess.PIPE, check=True, timeout=90, cwd=cwd)
    return json.loads(done.stdout)


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_python(command, monkeypatch, version):
    async def talk():
        peer = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
        async with Client(peer, mode="legacy" if version == OLDEST else "auto") as session:
            assert session.protocol_version == version
            assert [tool.name for tool in (await session.list_tools()).tools] == TOOLS
            progress = asyncio.Queue()
            endless = asyncio.create_task(
                session.call_tool(
                    "run_tests", {}, progress_callback=lambda *note: progress.put(note)
                )
            )
            assert "running" in (await progress.get())[-1]
            endless.cancel()
            return (
                await session.call_tool("run_tests", {"match_test": "quick"}),
                await session.call_tool("run_tests", {"match_test": "absent"}),
            )

    monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", OLDEST)
    failed, refused = asyncio.run(asyncio.wait_for(talk(), 90))
    assert not failed.is_error and contains(failed.structured_content, FAILED)
    assert failed.structured_content == json.loads(failed.content[0].text)
    assert (refused.is_error, refused.structured_content) == (True, None)


@pytest.mark.pinned
@pytest.mark.parametrize(
    ("package", "version"), [("client", OLDEST), ("client", NEWEST), ("sdk", "")]
)
def test_typescript(command, package, version):
    seen = node(
        Path(__file__).with_name("client.mjs"), toolchain.CLIENTS, package, version, *command
    )
    tools = [{"name": name} for name in TOOLS]
    assert contains(seen, {"agreed": version, "cancelled": True, "tools": tools, "result": FAILED})
    assert "running" in seen["progress"][0]


@pytest.mark.pinned
def test_the_inspector_lists_and_calls_every_tool(project, command):
    project.write({"script/S.s.sol": 'contract S { function run() public { revert("no"); } }'})
    project.write({"test/A.t.sol": VM + SUITE.replace("600000", "0")})  # `verify` runs every test
    project.commit()

    def inspect(*words):
        folder = toolchain.CLIENTS / "node_modules/@modelcontextprotocol/inspector-cli/build"
        return node("cli.js", "--cli", *command, "--method", *words, cwd=folder)

    calls = {
        "run_tests": "match_test=quick",
        "explain_failure": "test=test_quick",
        "build": "force=true",
        "coverage": "match_test=quick",
        "verify": "base=HEAD",
        "mutate": "base=HEAD",
        "review": "base=HEAD",
        "simulate": "script=script/S.s.sol",
    }
    assert [tool["name"] for tool in inspect("tools/list")["tools"]] == list(calls) == TOOLS
    statuses = {"build": "passed", "mutate": "review", "review": "passed"}  # no source has changed
    for name, argument in calls.items():
        result = inspect("tools/call", "--tool-name", name, "--tool-arg", argument)
        assert result["structuredContent"]["status"] == statuses.get(name, "failed")
