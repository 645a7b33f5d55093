"""Every error code, provoked. A fake forge stands in only for what a real one won't do."""

import json
import re
from pathlib import Path

import pytest
from support import FAILING, PASSING, TOOLS, VM, Project, contains, error_code, warnings_in

import forge_test_mcp as server

fake = pytest.mark.linux
GREEN_REPORT = json.dumps({"t.sol:A": {"test_results": {"test_a()": {"status": "Success"}}}})


def test_every_code_is_provoked_by_some_test():
    tests = "".join(
        path.read_text("utf-8") for path in Path(__file__).parents[1].rglob("test_*.py")
    )
    provoked = set(re.findall(r'error_code\(.*\) == "(\w+)"', tests))
    assert provoked == set(server.Code) == set(server.HINTS)


@pytest.mark.parametrize("filters", [{}, {"match_test": "test_a"}], ids=["stderr", "stdout"])
def test_compile_error(tmp_path, each_forge, filters):
    suite = 'contract A {\nfunction test_a() public { uint256 x = "s"; } }'
    result = Project(tmp_path, each_forge).write({"test/A.t.sol": suite}).call(**filters)
    assert error_code(result) == "COMPILE_FAILED"
    place = {"file": "test/A.t.sol", "line": 2, "column": 28, "code": "9574"}
    assert contains(result["error"]["compilerErrors"], [place])


def test_missing_library(project):
    result = project.write({"test/A.t.sol": 'import "forge-std/Test.sol"; ' + PASSING}).call()
    assert error_code(result) == "COMPILE_FAILED"
    assert "forge install" in result["error"]["hint"]


def test_no_project(project):
    (project.root / ".git").mkdir()
    assert error_code(project.call()) == "NOT_A_FOUNDRY_PROJECT"
    assert error_code(Project(project.root / "absent").call()) == "NOT_A_FOUNDRY_PROJECT"


def test_no_forge(project):
    result = project.write({}).call(flags=["--forge=no-such-forge"])
    assert error_code(result) == "FORGE_NOT_FOUND"
    assert "foundryup" in result["error"]["hint"]


@fake
@pytest.mark.parametrize("says", ["forge Version: 1.3.9-stable", "forge 0.2.0 (abc)", "GNU tar"])
def test_old_or_other_forge(project, says):
    result = project.write({}).with_fake_forge(version=f"echo '{says}'").call()
    assert error_code(result) == "UNSUPPORTED_FORGE_VERSION"


@fake
@pytest.mark.parametrize("version", ["1.4.0", "1.5.1-stable", "1.7.2-nightly", "1.8.6-dev"])
def test_official_version_strings(project, version):
    project.write({"test/A.t.sol": PASSING})
    result = project.with_fake_forge(version=f"echo forge Version: {version}").call()
    assert result["forge"] == version.partition("-")[0]
    assert "forgeUntested" not in result


@fake
def test_newer_forge(project):
    project.write({"test/A.t.sol": PASSING})
    newer = project.with_fake_forge(version="echo forge Version: 1.9.0-nightly")
    assert "1.9.0" in newer.call()["forgeUntested"]
    assert error_code(newer.call(flags=["--strict-version"])) == "UNSUPPORTED_FORGE_VERSION"


@pytest.mark.parametrize("tool", ["run_tests", "build"])
@pytest.mark.parametrize("solc", ["0.8.21", "./no-such-solc"])
def test_no_solc(project, monkeypatch, tool, solc):
    monkeypatch.setenv("FOUNDRY_SOLC", solc)
    assert error_code(project.write({"test/A.t.sol": PASSING}).call(tool)) == "SOLC_MISSING"


@pytest.mark.parametrize("config", ["[profile.default\n", '[profile.default]\nffi = "maybe"'])
def test_broken_config(tmp_path, each_forge, config):
    result = Project(tmp_path, each_forge).write({"foundry.toml": config}).call()
    assert error_code(result) == "CONFIG_ERROR"


def test_unknown_profile(project):
    project.write({"test/A.t.sol": PASSING, "foundry.toml": "[profile.default]\n[profile.ci]\n"})
    result = project.call(profile="cii")
    assert error_code(result) == "CONFIG_ERROR"
    assert "ci, default" in result["error"]["hint"]
    assert error_code(project.write({".env": "FOUNDRY_PROFILE=cii"}).call()) == "CONFIG_ERROR"


@pytest.mark.parametrize(
    "arguments",
    [
        {"match_test": "test_a("},
        {"no_match_contract": "["},
        {"match_test": ""},
        {"match_test": "a" * 201},
        {"match_test": "a\0b"},
        {"match_path": 3},
        {"fuzz_runs": 0},
        {"fuzz_runs": True},
        {"fuzz_runs": "many"},
        {"fuzz_seed": "0xzz"},
        {"fuzz_seed": 2**256},
        {"traces": "yes"},
        {"max_bytes": 2047},
        {"max_bytes": 65537},
        {"allow_ffi": True},
    ],
    ids=lambda arguments: str(arguments)[:30].encode("unicode_escape").decode(),
)
def test_bad_argument_is_named(project, arguments):
    result = project.write({"test/A.t.sol": PASSING}).call(**arguments)
    assert error_code(result) == "INVALID_ARGUMENTS"
    assert next(iter(arguments)) in result["error"]["message"]


@fake
def test_ffi_that_forge_does_not_confirm_off(project):
    project.write({"test/A.t.sol": PASSING, "foundry.toml": "[profile.default]\nffi = true"})
    deaf = project.with_fake_forge(config='unset FOUNDRY_CONFIG; "$real" "$@"', test="touch ran")
    assert error_code(deaf.call()) == "FFI_OVERRIDE_FAILED"
    assert not (project.root / "ran").exists()


def test_a_test_that_never_ends(project):
    suite = "contract A { function test_a() public { vm.sleep(600000); } }"
    result = project.write({"test/A.t.sol": VM + suite}).call(flags=["--timeout=2"])
    assert error_code(result) == "TIMEOUT"


@fake
def test_endless_output(project):
    assert error_code(project.write({}).with_fake_forge(test="yes").call()) == "OUTPUT_TOO_LARGE"


@fake
@pytest.mark.parametrize(
    ("script", "details"),
    [
        ("kill -SEGV $$", {"signal": "SIGSEGV"}),
        (f"echo '{GREEN_REPORT}'; kill -KILL $$", {"signal": "SIGKILL"}),
        ("echo The application panicked >&2; exit 101", {"exitCode": 101}),
    ],
)
def test_crash(project, script, details):
    result = project.write({}).with_fake_forge(test=script).call()
    assert error_code(result) == "FORGE_CRASHED"
    assert contains(result["error"], details)


@fake
def test_unknown_failure(project):
    result = project.write({}).with_fake_forge(test=r"printf 'Error: \377odd' >&2; exit 1").call()
    assert error_code(result) == "FORGE_FAILED"
    assert contains(result["error"], {"exitCode": 1, "stderr": "Error: \ufffdodd"})


@fake
@pytest.mark.parametrize("output", ["all fine", GREEN_REPORT[:-3], "[1]", '{"a": 1}'])
def test_garbage(project, output):
    garbled = project.write({}).with_fake_forge(test=f"echo '{output}'", build=f"echo '{output}'")
    assert error_code(garbled.call()) == "UNPARSEABLE_OUTPUT"
    assert error_code(garbled.call("build")) == "UNPARSEABLE_OUTPUT"


@fake
@pytest.mark.parametrize("script", [f"echo '{GREEN_REPORT}'; exit 1", '"$real" "$@"; exit 0'])
def test_exit_status_that_contradicts_the_report(project, script):
    result = project.write({"test/A.t.sol": FAILING}).with_fake_forge(test=script).call()
    assert error_code(result) == "INCONSISTENT_RESULT"


def test_a_bug_of_ours(project, monkeypatch):
    monkeypatch.setattr(server, "heal_cache", lambda _: 1 / 0)
    assert error_code(project.write({}).call()) == "INTERNAL_ERROR"


@fake
def test_verdicts_stand_when_the_second_run_crashes(project):
    script = 'case "$*" in *--match-path*) kill -SEGV $$;; esac; "$real" "$@"'
    result = project.write({"test/A.t.sol": FAILING}).with_fake_forge(test=script).call()
    assert result["failures"][0]["reason"] == "boom"
    assert "SIGSEGV" in warnings_in(result)["NO_TRACE"]


@pytest.mark.parametrize(
    "broken",
    [
        "forge_test_mcp.parse_traces",
        "forge_analysis.replay.recording.parse_steps",
        *(f"forge_analysis.diagnosis.run.{n}" for n in ("analyse_case", "locate", "Suspects")),
    ],
)
def test_verdicts_stand_after_a_bug_of_ours(project, monkeypatch, capsys, broken):
    def fail(*_):
        raise KeyError("swordfish")

    source = "contract B { function f() public { revert(); } }"
    suite = 'import "../src/B.sol"; contract A { function test_a() public { new B().f(); } }'
    project.write({"src/B.sol": source, "test/A.t.sol": suite, ".env": "PASSWORD=swordfish"})
    monkeypatch.setattr(broken, fail)
    result = project.call()
    assert contains(result, {"status": "failed", "failures": [{"test": "A.test_a()"}]})
    assert "A bug in forge-test-mcp" in warnings_in(result)["INTERNAL_ERROR"]
    stderr = capsys.readouterr().err
    assert "Traceback" in stderr and "KeyError: '[redacted:PASSWORD]'" in stderr
    assert "swordfish" not in stderr + str(result)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark(tmp_path, each_forge, encoding):
    project = Project(tmp_path, each_forge).write({"test/A.t.sol": PASSING})
    (project.root / "test/A.t.sol").write_text(PASSING, encoding)
    for reply in (str(project.call()), str(project.call("build"))):
        assert "byte-order mark" in reply and "test/A.t.sol" in reply


@fake
@pytest.mark.parametrize("script", ["sleep 60", "yes"])
@pytest.mark.parametrize("tool", ["run_tests", "explain_failure", "build", "verify", "coverage"])
def test_a_hint_names_only_arguments_of_its_tool(project, tool, script):
    commands = dict.fromkeys(["test", "build", "fmt", "coverage"], script)
    arguments = {"test": "test_a"} if tool == "explain_failure" else {}
    flags = ["--timeout=0.5"] if script == "sleep 60" else []
    result = project.write({}).with_fake_forge(**commands).call(tool, flags, **arguments)
    named = set(re.findall(r"\b[a-z]+_[a-z_]+", result["error"]["hint"]))
    [taken] = ({a.name for a in each.arguments} for each in TOOLS if each.name == tool)
    assert named == taken & {"match_path", "fuzz_runs"}


def test_the_argument_that_gemini_cli_adds(project):
    result = project.write({"test/A.t.sol": PASSING}).call(wait_for_previous=True)
    assert result["status"] == "passed"
