"""Each kind of failure, in run_tests and explain_failure, on every forge."""

import shlex
import shutil

import pytest
from support import SOLIDITY, VM, Project, contains, error_code, failure_of, warnings_in

from devtools import toolchain

pytestmark = pytest.mark.main_flow
KINDS = "test/Kinds.t.sol"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory, each_forge):
    # With more runs, forge 1.7 splits them among threads, and the first to fail wins.
    config = {"foundry.toml": "[profile.default.fuzz]\nruns = 60"}
    project = Project(tmp_path_factory.mktemp("kinds"), each_forge).write(config)
    Project(project.root / "test").copy(SOLIDITY / "failures")
    for helper in SOLIDITY.glob("*.sol"):
        shutil.copy(helper, project.root / "test")
    return project


@pytest.fixture
def kinds(compiled):
    for stored in ("fuzz", "invariant"):
        shutil.rmtree(compiled.root / "cache" / stored, ignore_errors=True)
    return compiled


def only_failure(project, **filters):
    [failure] = project.call(**filters)["failures"]
    return failure


def test_counts_are_those_of_forge(kinds):
    result = kinds.call()
    assert result["summary"] == {"suites": 5, "passed": 1, "failed": 9, "skipped": 1}
    assert result["summary"] == kinds.forge_counts()


def test_custom_error(kinds):
    failure = only_failure(kinds, match_test="customError")
    expected = {"test": "UnitTest.test_customError()", "file": KINDS, "kind": "unit"}
    assert contains(failure, expected | {"reason": "TooBig(101, 100)", "logs": ["about to put"]})
    assert failure["trace"][-1] == "  Box::put(101) ← [Revert] TooBig(101, 100)"


def test_the_trace_leads_to_the_revert_that_mattered(kinds):
    trace = kinds.call("explain_failure", test="test_afterOtherReverts")["trace"]
    assert [line.partition("← ")[2] for line in trace if "refuse" in line] == [
        "reverted, as expected",
        "reverted, caught",
        "[Revert] real",
    ]


def test_an_assertion_that_only_logs(kinds):
    failure = only_failure(kinds, match_test="test_soft")
    assert failure["reason"] == "a == b not satisfied [uint] (Left: 0, Right: 7)"


def test_overloads_keep_their_own_traces(kinds):
    failures = kinds.call(match_test="overloaded")["failures"]
    assert len(failures) == 2
    assert all(each["reason"] in each["trace"][-1] for each in failures)


def test_fuzz(kinds):
    failure = only_failure(kinds, match_contract="FuzzTest", fuzz_seed="0x2a")
    number = failure["counterexample"]["args"].partition(",")[0]
    assert contains(failure, {"kind": "fuzz", "counterexample": {"seed": "0x2a"}})
    assert failure["reason"] == f"TooBig({number}, 100)"
    assert f"Box::put({number})" in failure["trace"][-1]


def test_the_seed_that_was_chosen_gives_the_same_input_again(kinds):
    first = only_failure(kinds, match_contract="FuzzTest")["counterexample"]
    shutil.rmtree(kinds.root / "cache/fuzz")
    again = only_failure(kinds, match_contract="FuzzTest", fuzz_seed=first["seed"])
    assert again["counterexample"] == first


def test_the_trace_is_of_the_input_that_was_reported(kinds, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "16")  # forge 1.7's threads race
    for _ in range(15):
        failure = only_failure(kinds, match_contract="FuzzTest", fuzz_runs=2000)
        assert failure["reason"] in failure["trace"][-1]


def test_table(kinds):
    failure = only_failure(kinds, match_contract="TableTest")
    assert contains(failure, {"reason": "TooBig(501, 100)", "counterexample": {"args": "500"}})


def test_set_up(kinds):
    failure = only_failure(kinds, match_contract="SetUpTest")
    assert contains(failure, {"test": "SetUpTest.setUp()", "kind": "setup", "reason": "no set-up"})
    assert "Box::refuse" in failure["trace"][-1]


def test_invariant_and_its_replay(kinds):
    for replayed in (False, True):
        result = kinds.call(match_contract="InvariantTest")
        [failure] = result["failures"]
        assert contains(failure, {"kind": "invariant", "reason": "counted to three"})
        assert contains(failure["sequence"], {"calls": [{"call": "Counter.bump(uint8)"}] * 3})
        assert "invariant_small" in failure["trace"][0]
        assert ("REPLAYED" in warnings_in(result)) == replayed


def test_without_traces(kinds):
    assert "trace" not in only_failure(kinds, match_test="customError", traces=False)


@pytest.mark.parametrize(
    "name",
    [
        "UnitTest.test_customError()",
        "test_customError",
        "UnitTest::test_customError",
        f"{KINDS}:UnitTest.test_customError()",
    ],
)
def test_explain_takes_any_spelling(kinds, name):
    result = kinds.call("explain_failure", test=name)
    expected = {"test": "UnitTest.test_customError()", "reason": "TooBig(101, 100)"}
    assert contains(result, expected | {"status": "failed", "truncated": None})


def test_explain_gives_a_command_that_reproduces(kinds):
    result = kinds.call("explain_failure", test="testFuzz_small")
    shutil.rmtree(kinds.root / "cache/fuzz")
    output = kinds.forge(*shlex.split(result["reproduce"])[1:]).stdout
    assert "Ran 1 test " in output
    assert f"Box::put({result['counterexample']['args'].partition(',')[0]}" in output


def test_explain_a_test_that_passes(kinds):
    result = kinds.call("explain_failure", test="test_passes")
    assert (result["status"], "note" in result) == ("passed", False)


def test_explain_a_test_that_was_mended(project):
    project.write({"test/A.t.sol": 'contract A { function test_a() public { revert("no"); } }'})
    assert project.call()["status"] == "failed"
    result = project.edit("test/A.t.sol", 'revert("no");', "").call(
        "explain_failure", test="test_a"
    )
    assert contains(result, {"status": "passed", "note": "This test passes now."})


def test_explain_a_skipped_test(kinds):
    assert error_code(kinds.call("explain_failure", test="test_skipped")) == "NO_TESTS_RAN"


def test_explain_a_test_behind_a_failed_set_up(kinds):
    result = kinds.call("explain_failure", test="test_hidden")
    assert contains(result, {"status": "failed", "reason": "no set-up"})
    assert "never ran" in result["note"]


def test_explain_names_the_other_matches(kinds):
    result = kinds.call("explain_failure", test="test_overloaded", contract="UnitTest")
    assert result["alsoMatched"] == ["UnitTest.test_overloaded(bool)"]
    exact = kinds.call("explain_failure", test=result["alsoMatched"][0])
    assert exact["reason"] == "with an argument"


def test_explain_suggests_the_nearest_names(kinds):
    result = kinds.call("explain_failure", test="test_costumError")
    assert error_code(result) == "NO_TESTS_RAN"
    assert result["error"]["hint"].startswith("The nearest names: test_customError")


def test_explain_in_the_wrong_contract(kinds):
    error = kinds.call("explain_failure", test="test_soft", contract="UnitTset")["error"]
    assert "UnitTset" in error["message"] and "check the contract" in error["hint"]


def test_the_examples(tmp_path, each_forge):
    result = Project(tmp_path, each_forge).copy(toolchain.ROOT / "examples").call()
    assert {each["kind"] for each in result["failures"]} == {"unit", "fuzz", "invariant"}
    invariant = failure_of(result, "invariant_balancesAddUp")
    total = invariant["reason"].split()[-1]  # the reason too is from after shrinking
    assert invariant["story"][-1] == f"vault.total() = {total}"


def test_a_flood_of_logs(project):
    body = 'for (uint256 i; i < 20000; i++) console.log(i); revert("end");'
    project.write({"test/A.t.sol": VM + f"contract A {{ function test_a() public {{ {body} }} }}"})
    [failure] = project.call(max_bytes=2048)["failures"]
    assert (failure["reason"], failure["logs"][-1]) == ("end", "19999")
    assert len(failure["logs"]) + failure["logsOmitted"] == 20000


def test_a_failure_that_does_not_repeat(project):
    files = "interface Files { function removeFile(string calldata) external; "
    files += "function exists(string calldata) external returns (bool); }"
    body = 'Files f = Files(address(vm)); if (f.exists("once")) { f.removeFile("once"); revert(); }'
    project.write(
        {
            "foundry.toml": '[profile.default]\nfs_permissions = [{access = true, path = "once"}]',
            "once": "",
            "test/A.t.sol": f"{VM} {files} contract A {{ function test_a() public {{ {body} }} }}",
        }
    )
    result = project.call()
    assert contains(result, {"status": "failed", "writableFsPermissions": ["once"]})
    assert {"NOT_REPRODUCED", "WRITABLE_FS"} <= warnings_in(result).keys()


@pytest.mark.main_flow
def test_an_invariant_campaign_is_run_and_judged(tmp_path, each_forge):
    source = """contract Handler { uint256 public n;
        function up() public { n++; } function stuck() public { n++; revert(); }
        function forgotten() public { n--; } }
    contract A { Handler handler;
        struct Target { address addr; bytes4[] selectors; }
        function setUp() public { handler = new Handler(); }
        function targetSelectors() public view returns (Target[] memory targets) {
            targets = new Target[](1);
            targets[0] = Target(address(handler), new bytes4[](2));
            targets[0].selectors[0] = Handler.up.selector;
            targets[0].selectors[1] = Handler.stuck.selector;
        }
        function invariant_a() public {} }"""
    project = Project(tmp_path, each_forge)
    project.write({"test/A.t.sol": source, ".env": "FOUNDRY_INVARIANT_RUNS=2"})
    figures = project.call(invariant_runs=5, invariant_depth=20)["invariants"]
    assert 0 < figures.pop("reverts") < 100
    handlers = {"neverCalled": ["Handler.forgotten"], "alwaysReverted": ["Handler.stuck"]}
    assert figures == {"runs": 5, "calls": 100, **handlers}
    assert "never called:\n    Handler.forgotten" in project.cli("test").stdout
