"""`at` and `variable` answer as a debugger would, with true values only."""

import pytest
from replayed import BUILDS, CHEATS, each_build, with_traces
from support import Project, error_code

from forge_analysis.diagnosis.storage import StorageHistory
from forge_analysis.questions.lines import LineWatcher
from forge_analysis.questions.variables import writes_to

POOL = """library Maths {
    function half(uint256 x) internal pure returns (uint256) {
        return x / 2;
    }
}
contract Pool {
    struct Seat { int32 row; bool taken; }
    uint256 public level = 5;
    uint256 cutBps = 250;
    mapping(address => uint256) held;
    mapping(uint256 => Seat) seats;
    string note;
    modifier below(uint256 most) {
        require(level < most);
        _;
    }
    function quote(uint256 sum) external view returns (uint256) {
        uint256 cut = sum * cutBps / 10_000;
        return Maths.half(sum - cut);
    }
    function raise(uint256 by) external below(100) {
        level += by;
    }
    function climb(uint256 turns) external {
        for (uint256 i = 1; i <= turns; i++) {
            level = level * 2 + i;
        }
    }
    function give(address to, uint256 n) external { held[to] += n; }
    function sit(uint256 n) external {
        seats[n].row = -4;
        seats[n].taken = true;
    }
    function jot(string[2] memory texts) external {
        for (uint256 i; i < 2; i++) note = texts[i];
    }
    function spill() external { level = 0; require(gasleft() == 0); }
    function weigh(uint256 n) external view returns (uint256) {
        return msg.sender.balance + n;
    }
}"""
SUITE = f"""import "../src/Pool.sol"; contract PoolTest {{
    address constant ANN = address(0xA11);
    address constant BOB = address(0xB0B);
    Pool pool;
    function setUp() public {{
        pool = new Pool();
        pool.raise(1);
    }}
    function test_quote() public view {{
        uint256 got = pool.quote(4000);
        require(got == 1950);
    }}
    function test_raise() public {{ pool.raise(2); pool.raise(3); revert("red"); }}
    function test_climb() public {{ pool.climb(3); }}
    function test_rest() public {{
        pool.give(ANN, 40); pool.give(BOB, 2); pool.sit(7); pool.jot(["a", "b"]);
        try pool.spill() {{}} catch {{}}
        vm.deal(address(this), 500); pool.weigh(20);
    }}
}} {CHEATS}"""
# By test and place: each run's facts without the optimizer, and the most that remain with it.
LINES = {
    ("quote", "src/Pool.sol:18"): (
        [
            {
                "sum = 4000",
                "cutBps = 250",
                "sum * cutBps = 1000000",
                "cut = 100",
                "sum * cutBps / 10_000 = 100",
            }
        ],
        [{"cutBps = 250"}],
    ),
    ("quote", "src/Pool.sol:3"): ([{"x = 3900", "x / 2 = 1950"}], [set()]),
    ("quote", "test/Pool.t.sol:10"): (
        [{"pool = pool", "pool.quote(4000) = 1950", "got = 1950"}],
        [{"pool = pool", "pool.quote(4000) = 1950"}],
    ),
    ("quote", "test/Pool.t.sol:7"): ([{"pool = pool"}], [{"pool = pool", "pool.raise(1)"}]),
    ("raise", "src/Pool.sol:22"): (
        [
            {f"by = {b - a}", f"level afterwards = {b}", f"level: {a} → {b}"}
            for a, b in ((5, 6), (6, 8), (8, 11))
        ],
        [{f"level = {a}", f"level: {a} → {b}"} for a, b in ((5, 6), (6, 8), (8, 11))],
    ),
    ("raise", "src/Pool.sol:14"): (
        [{f"level = {n}", "most = 100", "level < most = true"} for n in (5, 6, 8)],
        [{f"level = {n}"} for n in (5, 6, 8)],
    ),
    ("climb", "src/Pool.sol:26"): (
        [
            {f"level = {a}", f"i = {i}", f"level * 2 = {2 * a}", f"level * 2 + i = {b}"}
            | {f"level afterwards = {b}", f"level: {a} → {b}"}
            for i, a, b in ((1, 6, 13), (2, 13, 28), (3, 28, 59))
        ],
        [{f"level = {a}", f"level: {a} → {b}"} for a, b in ((6, 13), (13, 28), (28, 59))],
    ),
    ("rest", "src/Pool.sol:39"): ([{"msg.sender = test", "n = 20"}], [set()]),
}
ANN = "held[ANN]: 0 → 40 at src/Pool.sol:29 (give) in pool.give(ANN, 40)"
BOB = "held[BOB]: 0 → 2 at src/Pool.sol:29 (give) in pool.give(BOB, 2)"
ROW = "seats[7].row: 0 → -4 at src/Pool.sol:31 (sit) in pool.sit(7)"
TAKEN = "seats[7].taken: false → true at src/Pool.sol:32 (sit) in pool.sit(7)"
WRITES = {
    "held": [ANN, BOB],
    "Pool.held": [ANN, BOB],
    "pool.held[BOB]": [BOB],
    "held[ANN]": [ANN],
    "seats": [ROW, TAKEN],
    "seats[7].row": [ROW],
    "seats.taken": [TAKEN],
    "seats[8]": [],
    "pool": ["(set-up) pool: address(0) → pool at test/Pool.t.sol:6 (setUp)"],
    "note": [
        f'note: "{a}" → "{b}" at src/Pool.sol:35 (jot) in pool.jot(["a", "b"])'
        for a, b in (("", "a"), ("a", "b"))
    ],
    "level": [
        "(set-up) level: 0 → 5 at src/Pool.sol:8 (level) in pool = new Pool()",
        "(set-up) level: 5 → 6 at src/Pool.sol:22 (raise) in pool.raise(1)",
        "level: 6 → 0 at src/Pool.sol:37 (spill) in pool.spill() (reverted)",
    ],
}
plain_only = pytest.mark.parametrize("pool", each_build("questions", ["plain"]), indirect=True)


@pytest.fixture(scope="module", params=each_build("questions"))
def pool(request, tmp_path_factory):
    config = f"[profile.default]\n{BUILDS[request.param]}"
    files = {"foundry.toml": config, "src/Pool.sol": POOL, "test/Pool.t.sol": SUITE}
    return Project(tmp_path_factory.mktemp("pool")).write(files)


@pytest.fixture(scope="module")
def answers(pool):
    def ask_all(recorder, traces):
        history = StorageHistory(recorder.names(traces["test_rest"]))
        found = {name: writes_to(name, history) for name in WRITES}
        for test, at in LINES:
            recorder.replays.clear()  # so that the watcher sees the set-up
            watcher = LineWatcher(at, recorder.project, recorder.artifacts)
            history = StorageHistory(recorder.names(traces[f"test_{test}"], watcher))
            found[test, at] = watcher.runs(history)
        return found

    return with_traces(pool, ask_all)


@pytest.mark.parametrize(("test", "at"), LINES)
def test_the_values_on_a_line(pool, answers, test, at):
    is_optimized = "optimizer" in (pool.root / "foundry.toml").read_text()
    facts = [set(run.partition("): ")[2].split("; ")) - {""} for run in answers[test, at]]
    exact, most = LINES[test, at]
    if not is_optimized:
        assert facts == exact
        return
    # The optimizer leaves the changes and the calls, and some of the other facts.
    found, true = set().union(*facts), set().union(*exact, *most)
    assert {each for each in true if "→" in each or each.startswith("pool.")} <= found <= true


def test_each_run_names_its_call(answers):
    assert [run.partition("): ")[0] for run in answers["raise", "src/Pool.sol:22"]] == [
        "(set-up) in pool.raise(by: 1",
        "in pool.raise(by: 2",
        "in pool.raise(by: 3",
    ]


@pytest.mark.parametrize("variable", WRITES)
def test_the_writes_to_a_variable(answers, variable):
    assert answers[variable] == WRITES[variable]


@plain_only
def test_a_passing_test_is_answered_without_bytecode(pool, compiles):
    pool.call("build")
    compiles.take()
    result = pool.call("explain_failure", test="test_quote", at="src/Pool.sol:18", variable="level")
    assert result["status"] == "passed"
    assert "cut = 100" in result["lineValues"][0]
    assert result["writes"] == WRITES["level"][:2]
    assert "passes now" not in str(result)
    assert not any(compiles.take())


@plain_only
def test_a_failing_test_is_answered_and_diagnosed(pool):
    result = pool.call(
        "explain_failure", test="test_raise", at="src/Pool.sol:3", variable="Lake.level"
    )
    assert result["status"] == "failed"
    assert result["story"]
    assert "No instruction of src/Pool.sol:3 ran" in result["note"]
    assert "Nothing wrote `Lake.level`. There are writes to pool.level." in result["note"]


@plain_only
@pytest.mark.parametrize(
    ("question", "said"),
    [
        ({"at": "src/Pool.sol"}, "is not a file and a line"),
        ({"at": "src/Lake.sol:3"}, "is not in a source file"),
        ({"at": "src/Pool.sol:999"}, "has no statement"),
        ({"variable": "levle"}, "The nearest names: level"),
        ({"variable": "cut"}, "give `at`"),
    ],
)
def test_a_bad_question_is_refused(pool, question, said):
    result = pool.call("explain_failure", test="test_quote", **question)
    assert error_code(result) == "INVALID_ARGUMENTS"
    assert said in str(result["error"])
