"""`base` means the same in every tool: the merge-base of HEAD and a ref."""

import re
import subprocess

import pytest
from support import VM, Project, contains, error_code

import forge_test_mcp as server
from forge_analysis.changes import base_commit
from forge_analysis.git import Repository

FILES = {
    ".gitignore": "cache\nout\n",
    "foundry.toml": "[fmt]\nignore = ['**']\n",
    "src/One.sol": "contract One { uint n; function value() public view returns (uint) {\n"
    "return n + 1; } }",
    "test/A.t.sol": VM + 'import "../src/One.sol";'
    "contract A { function test_a() public { vm.assertEq(new One().value(), 1); } }",
}
BUG = ("src/One.sol", "n + 1", "n + 2")


def shell(project, command):
    return subprocess.check_output(command, shell=True, cwd=project.root, text=True).strip()


def base_of(project, base=None):
    return base_commit(Repository(server.Job(server.Settings(project.root)), project.root), base)


@pytest.fixture
def origin(tmp_path):
    """`work` is checked out. It left `main` at the tag `start`, and `main` has gained a test."""
    project = Project(tmp_path / "origin").write(FILES).commit()
    shell(project, "git branch -M main && git tag start && git branch work")
    project.write({"test/Later.t.sol": "contract Later { function test_later() public {} }"})
    shell(project.commit(), "git checkout -q work")
    return project.write({"notes.md": ""}).commit()


def shallow_clone(origin, branch, default="main"):
    shell(origin, f"git checkout -q main && git branch -M {default}")
    shell(origin, f"git clone -q --depth 1 --branch {branch} {origin.root.as_uri()} ../clone")
    return Project(origin.root.parent / "clone")


def test_a_weakening_that_is_committed_on_a_branch(origin):
    result = origin.edit("test/A.t.sol", "value(), 1", "value() * 0, 0").commit().call("verify")
    assert contains(result, {"status": "review", "base": shell(origin, "git rev-parse start")})
    assert [each["kind"] for each in result["steps"][5]["findings"]] == ["assertion_changed"]
    result = origin.call("verify", base="HEAD")
    assert contains(result, {"status": "passed", "base": shell(origin, "git rev-parse HEAD")})


def test_a_test_that_main_gained_later_was_not_removed(origin):
    result = origin.call("verify", base="main")
    assert contains(result, {"status": "passed", "base": shell(origin, "git rev-parse start")})


def test_a_run_names_the_base_only_if_it_used_it(origin):
    start = shell(origin, "git rev-parse start")
    assert "base" not in origin.call(base="main")
    origin.edit(*BUG).commit()
    assert origin.call(only="changed", traces=False)["base"] == start
    assert origin.call()["base"] == start
    assert origin.call("explain_failure", test="test_a", base="main")["base"] == start
    unchanged = origin.call(base="HEAD")
    assert unchanged["suspects"] and "base" not in unchanged


@pytest.mark.parametrize(
    ("default", "head", "base"),
    [
        ("main", "work", None),
        ("main", "--detach", None),
        ("main", "work", "main"),
        ("main", "--detach", "origin/main"),
        ("trunk", "work", None),
    ],
)
def test_the_hint_mends_a_shallow_clone(origin, default, head, base):
    clone = shallow_clone(origin, "work", default)
    shell(clone, f"git checkout -q {head}")
    with pytest.raises(server.ToolError, match="shallow") as raised:
        base_of(clone, base)
    shell(clone, re.findall("`(.*?)`", raised.value.problem.hint)[0])
    assert base_of(clone, base) == shell(origin, "git rev-parse start")


@pytest.mark.parametrize("default", ["main", "trunk"])
def test_a_shallow_clone_of_the_default_branch_needs_no_more(origin, default):
    assert base_of(shallow_clone(origin, default, default)) == shell(origin, "git rev-parse HEAD")


def test_a_shallow_clone_stops_a_comparison_but_no_diagnosis(origin):
    clone = shallow_clone(origin, "work").edit(*BUG)
    for result in (clone.call("verify"), clone.call(only="changed")):
        assert error_code(result) == "INVALID_ARGUMENTS"
        assert "fetch-depth: 0" in result["error"]["hint"]
    result = clone.call()
    assert "changed since HEAD" in result["suspects"][0]["why"]
    assert result["base"] == shell(clone, "git rev-parse HEAD")


def test_a_branch_with_a_history_of_its_own(origin):
    shell(origin, "git checkout -q --orphan apart")
    with pytest.raises(server.ToolError, match="no commit in common"):
        base_of(origin.commit())
