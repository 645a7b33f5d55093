"""The order of the suspects: each of its rules is needed, and so is each kind of edit."""

import json
import time

import pytest
from support import Project

import forge_test_mcp as server
from forge_analysis.diagnosis import suspects
from forge_analysis.diagnosis.evidence import Evidence, Role
from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.solidity.changed_lines import ChangedLine, Extent, changed_lines
from forge_analysis.solidity.outline import Outline

SOURCE = """contract Pool {
    function share(uint a) internal pure returns (uint) { return a / 2; }
    function enter() external { n = share(1); }
    function leave() external { n = share(2); }
    function swap() external { n = share(3); }
    uint n;
}"""
SHARE, ENTER, LEAVE = 2, 3, 4
NEW = ChangedLine("", Extent.NEW)
# By rule: a line that must come first, and one that would without the rule. Each has its evidence.
RIVALS = {
    "changed_lines_first": (
        (ENTER, {"role": Role.PASSES, "edit": suspects.Edit(NEW, "HEAD", False)}),
        (LEAVE, {}),
    ),
    "uncommitted_first": (
        (ENTER, {"role": Role.PASSES, "edit": suspects.Edit(NEW, "HEAD", False)}),
        (LEAVE, {"edit": suspects.Edit(NEW, "main", True)}),
    ),
    "general_helpers_last": ((ENTER, {"role": Role.CALLS}), (SHARE, {})),
    "values_before_branches_and_keys": ((ENTER, {"role": Role.CALLS}), (LEAVE, {"detours": 1})),
    "in_every_failure_first": ((ENTER, {"role": Role.CALLS, "twice": True}), (LEAVE, {})),
    "latest_call_first": ((ENTER, {"role": Role.CALLS}), (LEAVE, {"later_calls": 1})),
    "most_telling_role_first": ((ENTER, {}), (LEAVE, {"role": Role.CALLS})),
}


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pool")).write({"src/Pool.sol": SOURCE})
    config = json.loads(project.forge("config", "--json").stdout)
    return Artifacts(server.SourceTree(project.root, config), time.time() + 60)


def first_line(rivals, artifacts):
    outline, one, other, edits = artifacts.outline("src/Pool.sol"), [], [], {}
    for line, given in reversed(rivals):
        [statement] = outline.statements(outline.member_at(outline.start_of_code(line)))
        point = artifacts.point(outline, statement.start)
        fields = {name: given[name] for name in given.keys() & set(Evidence._fields)}
        one.append(Evidence(point, Role.WRITES, "")._replace(**fields))
        other += one[-1:] if given.get("twice") else []
        edits |= {point.line: given["edit"]} if "edit" in given else {}
    ranked = suspects.Suspects({"a": one, "b": other}, edits, artifacts).ranked
    return ranked["a"][0].point.line[1]


@pytest.mark.parametrize("rule", suspects.ORDER, ids=lambda rule: rule.__name__)
def test_each_rule_is_needed(artifacts, monkeypatch, rule):
    winner, loser = rivals = RIVALS[rule.__name__]
    assert first_line(rivals, artifacts) == winner[0]
    monkeypatch.setattr(suspects, "ORDER", [each for each in suspects.ORDER if each is not rule])
    assert first_line(rivals, artifacts) == loser[0]


@pytest.mark.parametrize(
    ("old", "new", "extent"),
    [
        ("a += b;", "a = b + a;", Extent.RESPELLED),
        ("if (a < b) revert();", "if ((b > a)) revert();", Extent.RESPELLED),
        ("uint fee = a / 9;\nb -= fee;", "uint cut = a / 9;\nb -= cut;", Extent.RESPELLED),
        ("pay((a - b).half());", "uint rest = a - b;\npay(rest.half());", Extent.RESPELLED),
        ("id = ++count;", "count += 1;\nid = count;", Extent.RESPELLED),
        ("a = 1;\nb = 2;", "b = 2;\na = 1;", Extent.MOVED),
        ("out = fees;\nfees = 0;", "fees = 0;\nout = fees;", Extent.NEW),
        ("a += 1;\npay(a);", "uint was = a;\na += 1;\npay(was);", Extent.NEW),
        ("c = a - b;", "c = b - a;", Extent.NEW),
        ("pay(a, b);", "pay(b, a);", Extent.NEW),
        ("c = (a + b) * 2;", "c = a + b * 2;", Extent.NEW),
        ("if (a < b) revert();", "if (a <= b) revert();", Extent.NEW),
        ("Item storage it = items[0];", "Item memory it = items[0];", Extent.NEW),
        ("a = 1;\nb = 2;", "a = 1;", Extent.NEW),
        ("if (a) {\nb = 1;\n} else {\nc = 1;\n}", "if (a) {\nb = 1;\nc = 1;\n}", Extent.NEW),
    ],
)
def test_how_much_an_edit_changes(old, new, extent):
    outlines = (Outline("A.sol", f"function f() {{\n{body}\n}}") for body in (old, new))
    assert min(each.extent for each in changed_lines(*outlines).values()) is extent


def test_an_overload_is_compared_with_itself():
    source = "function f(int a) {{\n{}\n}}\nfunction f(uint a) {{\nb = 2;\n}}"
    old, new = (Outline("A.sol", source.format(body)) for body in ("b += a;", "b = b + a;"))
    assert changed_lines(old, new)[2].extent is Extent.RESPELLED
