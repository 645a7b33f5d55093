"""The server as a process: the protocol, the queue, and what it leaves behind."""

import json
import os
import signal

import pytest
from support import PASSING, VM, alive, contains, descendants, error_code, wait_for

SLEEPS = VM + "contract Slow { function test_slow() public { vm.sleep(4500); } }"
# Keeps solc busy for far longer than any test waits.
HEAVY = "".join(
    f"contract C{n} {{ "
    + "".join(f"mapping(uint256 => string[]) public m{n}_{m};" for m in range(40))
    + "}"
    for n in range(600)
)


def test_the_tool_list_is_small_and_truthful(project):
    with project.write({}).session() as session:
        tools = session.request("tools/list")["result"]["tools"]
    assert len(session.greeting["instructions"]) < 2048  # clients cut the rest
    for tool in tools:
        assert len(json.dumps(tool, separators=(",", ":"))) < 1000
        assert len(tool["description"]) < 400
        if tool["name"] in ("review", "simulate"):  # they write nothing into the project
            may_fork = tool["name"] == "simulate"
            assert tool["annotations"] == {"readOnlyHint": True, "openWorldHint": may_fork}
            continue
        assert tool["annotations"]["readOnlyHint"] is False  # even a build writes its cache
        runs_tests = tool["name"] != "build"
        assert (
            tool["annotations"]["destructiveHint"]
            == tool["annotations"]["openWorldHint"]
            == runs_tests
        )


def test_it_starts_without_forge_and_survives_bad_calls(project):
    with project.write({}).session("--forge=absent") as session:
        assert session.request("tools/list")["result"]["tools"]
        assert error_code(session.call("run_tests")) == "FORGE_NOT_FOUND"
        assert error_code(session.call("build", force="yes")) == "INVALID_ARGUMENTS"
        assert "run_tests" in session.wait(session.start("doctor"))["error"]["message"]
        session.write(b"{not json \xff")
        assert session.request("ping")["result"] == {}


def test_bytes_that_are_not_text(project):
    suite = 'contract A { function test_a() public { revert(string(bytes(hex"eda080ff00"))); } }'
    with project.write({"test/A.t.sol": suite}).session() as session:
        assert session.call("run_tests")["status"] == "failed"


def test_progress_and_ping_during_a_run(project):
    with project.write({"test/A.t.sol": SLEEPS}).session() as session:
        run = session.send("tools/call", name="run_tests", _meta={"progressToken": "t"})
        wait_for(lambda: descendants(session, "test"))
        assert session.request("ping")["result"] == {}
        assert run not in session.replies
        assert json.loads(session.text(run))["status"] == "passed"
    progress = [each["params"]["progress"] for each in session.notifications]
    assert len(progress) >= 2 and progress == sorted(set(progress))


def test_twenty_calls_at_once(project):
    test = 'function test_N() public { require(N % 2 == 0, "N"); }'
    tests = "".join(test.replace("N", str(n)) for n in range(20))
    project.write({"test/A.t.sol": f"contract A {{ {tests} }}"})
    with project.session() as one, project.session() as other:
        sessions = [one, other] * 10
        calls = [each.start("run_tests", match_test=rf"_{n}\(") for n, each in enumerate(sessions)]
        for n, (session, call) in enumerate(zip(sessions, calls, strict=True)):
            failures = [{"reason": str(n)}] * (n % 2)
            expected = {"summary": {"passed": 1 - n % 2}, "failures": failures}
            assert contains(json.loads(session.text(call)), expected)


@pytest.mark.linux
@pytest.mark.parametrize("end", ["cancel", "timeout", "SIGTERM", "SIGINT", "closed stdin"])
def test_ended_in_mid_compile(project, end):
    # With FFI on, there is a copy of the config to leave behind.
    project.write({"foundry.toml": "[profile.default]\nffi = true", "src/Heavy.sol": HEAVY})
    project.write({"test/A.t.sol": PASSING, "tmp/.keep": ""})
    flags = ["--timeout=6"] * (end == "timeout")
    own_compiler = {"SOLC_CACHE": "", "SOLC_PORT": ""}
    with project.session(*flags, TMPDIR=str(project.root / "tmp"), **own_compiler) as session:
        call = session.start("run_tests")
        started = wait_for(lambda: descendants(session, "--standard-json"))
        assert list(project.root.glob("tmp/*/foundry.toml"))
        if end == "cancel":
            session.notify("notifications/cancelled", requestId=call)
        elif end == "timeout":
            assert error_code(json.loads(session.text(call))) == "TIMEOUT"
        elif end == "closed stdin":
            session.hang_up()
        else:
            session.process.send_signal(signal.Signals[end])
        if end in ("cancel", "timeout"):
            (project.root / "src/Heavy.sol").unlink()
            assert session.call("run_tests")["status"] == "passed"
        else:
            session.process.wait(5)
        assert not any(map(alive, started))
        assert os.listdir(project.root / "tmp") == [".keep"]
