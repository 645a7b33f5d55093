"""What the stack holds after an expression isn't always its value."""

import operator
import re

import pytest
from replayed import CHEATS
from support import Project

pytestmark = pytest.mark.xdist_group("true-values")

COMPARISONS = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
PLACES = (
    "if (X) n = 1;",
    "if (!(X)) n = 1;",
    "if (X) n = 1; else n = 1;",
    "while (X) break;",
    "n = X ? 1 : 1;",
    "if (X && n == 1) n = 1;",
    "if (n == 0 || X) n = 1;",
    "{ bool held = X; held; }",
)
EVERY_COMPARISON = " ".join(p.replace("X", f"a {each} b") for each in COMPARISONS for p in PLACES)
BOX = f"""contract Box {{
    uint8 count; int16[] marks;
    function compare(int256 a, int256 b) external pure {{
        uint256 n = 1; {EVERY_COMPARISON}
    }}
    function scale(uint256 n) external pure returns (uint256 sum) {{
        sum = n + 1; sum *= 10; n = (sum -= 3) + 2;
    }}
    function add(uint8 n) external {{
        count++; count += n;
    }}
    function mark() external returns (int16) {{
        marks.push(-3);
        return marks[0];
    }}
}}
contract Proxy {{
    address immutable logic = address(new Box());
    fallback() external {{ (bool ok,) = logic.delegatecall(msg.data); require(ok); }}
}}"""
SUITE = f"""import "../src/Box.sol"; interface Undo {{
    function snapshotState() external returns (uint256);
    function revertToState(uint256) external returns (bool);
}}
contract Handler {{ function fund() external {{ vm.deal(address(this), 7); }} }}
contract BoxTest {{
    Box box = new Box();
    Box front = Box(address(new Proxy()));
    function test_compare() public view {{
        box.compare(-1, 2); box.compare(2, 2); box.compare(5, 2);
    }}
    function test_scale() public view {{ box.scale(4); }}
    function test_mark() public {{ box.mark(); }}
    function test_add() public {{
        uint256 before = Undo(address(vm)).snapshotState();
        front.add(5);
        Undo(address(vm)).revertToState(before);
        front.add(255);
    }}
    function test_fund() public {{
        Handler handler = new Handler();
        handler.fund();
        require(address(handler).balance == 8);
    }}
}} {CHEATS}"""


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    config = "[profile.default]\n[profile.fast]\noptimizer = true\nout = 'fast'\n"
    files = {"foundry.toml": config, "src/Box.sol": BOX, "test/Box.t.sol": SUITE}
    project = Project(tmp_path_factory.mktemp("box")).write(files)
    return lambda test, **question: project.call(
        "explain_failure", test=test, max_bytes=30_000, **question
    )


def test_each_comparison_is_true_wherever_it_stands(explain):
    seen = set()
    for run in explain("test_compare", at="src/Box.sol:4")["lineValues"]:
        a, b = map(int, re.match(r"in box.compare\(a: (.+?), b: (.+?)\)", run).groups())
        for sign, said in re.findall(r"[;:] a (\S+) b = (\w+)", run):
            assert said == str(COMPARISONS[sign](a, b)).lower(), (a, sign, b)
            seen.add((a, sign))
    assert len(seen) == 3 * len(COMPARISONS)


def test_a_local_variable_afterwards(explain):
    [run] = explain("test_scale", at="src/Box.sol:7")["lineValues"]
    assert re.findall(r"(\w+) afterwards = (\d+)", run) == [
        ("sum", "5"),
        ("sum", "50"),
        ("sum", "47"),
        ("n", "49"),
    ]


def test_behind_a_proxy_with_a_rollback_and_a_revert(explain):
    result = explain("test_add", at="src/Box.sol:10", variable="count")
    assert result["lineValues"] == [
        "in front.add(n: 5): n = 5; count afterwards = 6; count: 0 → 1; count: 1 → 6",
        "in front.add(n: 255): n = 255; count: 0 → 1; it reverts here",
    ]
    assert result["writes"] == [
        "count: 0 → 1 at src/Box.sol:10 (add) in front.add(5)",
        "count: 1 → 6 at src/Box.sol:10 (add) in front.add(5)",
        "vm.revertToState(0)",
        "count: 0 → 1 at src/Box.sol:10 (add) in front.add(255) (reverted)",
    ]


def test_the_optimizer_brings_no_elements_that_do_not_exist(explain):
    [run] = explain("test_mark", at="src/Box.sol:14", profile="fast")["lineValues"]
    assert run.startswith("in box.mark()")
    assert "marks[1]" not in run


def test_a_cheatcode_inside_a_call_says_so(explain):
    assert "vm.deal(Handler, 7) during Handler.fund()" in explain("test_fund")["story"]
