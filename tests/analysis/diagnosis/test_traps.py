"""Traps that need a project of their own, and passes that never reached their checks."""

import pytest
from support import VM, Project, contains, warnings_in

HALF = "library Half { function of_(uint256 n) internal pure returns (uint256) {\n"
HALF += 'require(n % 2 == 0, "odd"); return n / 2; } }'
SHOP = """interface Coin { function transfer(address) external returns (bool);\
 function ping() external; }
contract OldCoin { function transfer(address) external {} }
contract Shop { function ping(Coin coin) external {
    coin.ping(); }
    function pay(Coin coin) external {
    coin.transfer(msg.sender); } }"""
LOOP = """contract Loop { uint256 public total; function sum(uint256 n) external {
    for (uint256 i; i < n;) { total += 1; } } }"""
TAB = """contract Tab { uint256 transient credit; uint256 public paid;
    function open(uint256 x) external { credit = x; }
    function spend(uint256 y) external { paid = credit - y; } }"""
JAR = "contract Jar { uint256 n; function take() external {\nn -= 1; } }"


def files(source, body, parameters="", members="", config=""):
    """The test's head is on line 2 of its file, and its body starts on line 3."""
    members = " ".join(members.split("\n"))
    test = f"function test_a({parameters}) public {{\n{body} }}"
    return {
        "foundry.toml": f"[profile.default]\n{config}",
        "src/S.sol": source,
        "test/A.t.sol": f'{VM} import "../src/S.sol"; contract A {{ {members}\n{test} }}',
    }


# The project, where it fails, words of the cause, and whether the source is suspected.
TRAPS = {
    "opcode_not_activated": (
        files(
            SHOP,
            'vm.etch(address(99), hex"5f5ff3");\nCoin(address(99)).ping();',
            config="evm_version = 'paris'",
        ),
        "test/A.t.sol:4",
        'evm_version = "paris"',
        False,
    ),
    "opcode_not_activated_in_a_raw_call": (
        files(
            "",
            'vm.etch(address(99), hex"5f5ff3");\n(bool ran,) = address(99).call("");\n'
            'require(ran, "halted");',
            config="evm_version = 'paris'",
        ),
        "test/A.t.sol:5",
        'evm_version = "paris"',
        False,
    ),
    "assume_rejects": (
        files(
            "",
            "vm.assume(a != 7777777);\nvm.assume(uint(keccak256(abi.encode(a))) == b);"
            "\nvm.assume(b != 9);",
            "uint256 a, uint256 b",
            config="optimizer = true\n[fuzz]\nmax_test_rejects = 200\nseed = '0x1'",
        ),
        "test/A.t.sol:4",
        "`bound`",
        False,
    ),
    "transient_storage_under_isolate": (
        files(TAB, "Tab t = new Tab(); t.open(100); t.spend(30);", config="isolate = true"),
        "src/S.sol:3",
        "`credit` is transient, and read 0: with `isolate`",
        True,
    ),
    "warp_under_via_ir": (
        files(
            "",
            "uint256 start = block.timestamp;\nvm.warp(500);\nvm.assertEq(start, 1);",
            config="via_ir = true\noptimizer = true",
        ),
        "test/A.t.sol:5",
        "vm.getBlockTimestamp()",
        False,
    ),
    "roll_under_via_ir": (
        files(
            "contract Poll { function close(uint256 n) external view {\n"
            "require(n < block.number); } } interface Roller { function roll(uint) external; }",
            "Poll poll = new Poll(); uint256 first = block.number;\n"
            "Roller(address(vm)).roll(40);\npoll.close(first);",
            config="via_ir = true\noptimizer = true",
        ),
        "src/S.sol:2",
        "vm.getBlockNumber()",
        True,
    ),
}


@pytest.mark.parametrize("rule", TRAPS)
def test_a_trap(project, rule):
    project_files, at, words, suspects_the_source = TRAPS[rule]
    result = project.write(project_files).call()
    [failure] = result["failures"]
    assert words in failure["cause"] and failure.get("at") == at
    assert ("suspects" in result) == suspects_the_source
    assert not list(project.root.glob("cache/fuzz/**/*standIn*"))


def test_an_endless_loop_gets_its_code(project):
    result = project.write(files(LOOP, "new Loop().sum(3);")).call()
    [failure] = result["failures"]
    assert "`Loop::sum` ran out of gas" in failure["cause"] and "at" not in failure
    assert result["suspects"][0]["at"] == result["code"][0]["at"] == "src/S.sol:2"
    assert "too many steps" in warnings_in(result)["NO_LOCATION"]


def test_an_event_whose_fields_are_indexed_differently(project):
    source = "contract Till { event Paid(address indexed who, uint amount);"
    source += "function pay() external { emit Paid(msg.sender, 501); } }"
    body = "Till till = new Till(); vm.expectEmit(); emit Paid(address(this), 501);\ntill.pay();"
    result = project.write(
        files(source, body, members="event Paid(address who, uint amount);")
    ).call()
    [failure] = result["failures"]
    assert failure["at"] == "test/A.t.sol:4"
    assert "amount: 501" in failure["cause"] and "`indexed`" in failure["cause"]


DOOR = "contract Door { function open(uint256 n) external pure { require(n %s); } }"
PROXY = """contract Tally { uint256 public n; function bump() external { n += 1; } }
contract Front { address immutable logic = address(new Tally());
    fallback(bytes calldata data) external returns (bytes memory out) {
        (, out) = logic.delegatecall(data); } }"""
ROUTER = PROXY.replace(
    "fallback", "bool flag; function toggle() external { flag = !flag; } fallback"
)
ONLY_THE_FRONT = """Tally t; function setUp() public { t = Tally(address(new Front())); }
    function targetContracts() public view returns (address[] memory a) {
        a = new address[](1); a[0] = address(t); }
    function invariant_a() public view { require(t.n() < 1000); }"""
THROUGH_A_HANDLER = (
    ONLY_THE_FRONT.replace("Tally t;", "Tally t; Driver d;")
    .replace("Front())); }", "Front())); d = new Driver(t); }")
    .replace("= address(t)", "= address(d)")
)
DRIVER = """contract Driver { Tally t; constructor(Tally t_) { t = t_; }
    function bump() external { t.bump(); } }"""
BRIEF = "[invariant]\nruns = 4\ndepth = 10"
LENIENT = "[fuzz]\nfail_on_revert = false"
INTERNAL = "allow_internal_expect_revert = true"


@pytest.mark.parametrize(
    ("project_files", "why"),
    [
        (
            files(DOOR % "< 0", "new Door().open(n);", "uint256 n", config=LENIENT),
            "reverted on each",
        ),
        (files(DOOR % "% 2 == 0", "new Door().open(n);", "uint256 n", config=LENIENT), None),
        (
            files(HALF, "vm.expectRevert(); Half.of_(3); vm.assertEq(1, 2);", config=INTERNAL),
            "before its later statements",
        ),
        (files(HALF, "vm.expectRevert(); Half.of_(3);", config=INTERNAL), None),
        (
            files(
                PROXY,
                "",
                members="Tally t; function setUp() public { t = Tally(address(new Front())); }"
                "function invariant_a() public view { require(t.n() == 0); }",
                config="[invariant]\nruns = 4\ndepth = 10",
            ),
            "never called through the proxy",
        ),
        (files(ROUTER, "", members=ONLY_THE_FRONT, config=BRIEF), "never called through the proxy"),
        (files(ROUTER + DRIVER, "", members=THROUGH_A_HANDLER, config=BRIEF), None),
    ],
    ids=[
        *("always-reverts", "sometimes-reverts", "ends-early", "ends-at-its-end"),
        *("proxy", "router", "router-behind-a-handler"),
    ],
)
def test_a_pass_that_never_reached_its_checks(tmp_path, project_files, why):
    result = Project(tmp_path).write(project_files).call()
    assert result["status"] == "passed"
    assert why in warnings_in(result)["VACUOUS"] if why else "warnings" not in result


def test_stack_too_deep_gets_its_file(project):
    parameters = ", ".join(f"uint p{n}" for n in range(13))
    wide = f"contract Wide {{\nfunction put({parameters}) external {{}} }}"
    result = project.write({"src/Fine.sol": "contract Fine {}", "src/Wide.sol": wide}).call("build")
    assert contains(result["errors"], [{"file": "src/Wide.sol", "line": 2}])


def test_isolate_set_inline(project):
    project_files = files(TAB, "Tab t = new Tab(); t.open(100); t.spend(30);")
    project.write(project_files).edit(
        "test/A.t.sol",
        "function test_a",
        "/// forge-config: default.isolate = true\nfunction test_a",
    )
    result = project.call()
    assert "`isolate`" in result["failures"][0]["cause"]
    assert "100 - 30" not in str(result) and "didn't write" not in str(result)


def test_a_value_that_rests_on_a_guess_is_left_out(project):
    source = """contract Meter { uint256 transient left;
        function go() external { left = gasleft(); require(left < 5); } }"""
    result = project.write(files(source, "new Meter().go();")).call()
    [failure] = result["failures"]
    assert failure["at"] == "src/S.sol:2" and not {"values", "state"} & failure.keys()


def test_a_struct_that_was_written_whole(project):
    source = """contract Book { struct Entry { uint256 a; uint256 b; } Entry entry;
        function put() external { entry = Entry(4, 5); }
        function b() external view returns (uint256) { return entry.b; } }"""
    result = project.write(files(source, "Book k = new Book(); k.put(); vm.assertEq(k.b(), 6);"))
    assert result.call()["failures"][0]["state"] == ["entry.b: 0 → 5 at src/S.sol:2 (put)"]


@pytest.mark.parametrize("limit", ["max", "18446744073709551615", "9223372036854775808"])
def test_a_gas_limit_that_is_a_string(project, limit):
    result = project.write(
        files("", 'require(1 > 2, "x");', config=f"gas_limit = '{limit}'")
    ).call()
    assert result["failures"][0]["at"] == "test/A.t.sol:3" and "warnings" not in result


PAUSING = """Jar jar; Tracing tracing = Tracing(address(vm));
    function setUp() public { tracing.pauseTracing(); jar = new Jar(); tracing.resumeTracing(); }
    function invariant_a() public view {}"""


@pytest.mark.parametrize("optimizer", ["false", "true"])
def test_tracing_that_is_paused(project, optimizer):
    source = JAR.replace("{ uint256 n;", "{ uint256 n; function put() external {}")
    source += "interface Tracing { function pauseTracing() external view;"
    source += " function resumeTracing() external view; }"
    body = "tracing.pauseTracing(); jar.put(); tracing.resumeTracing(); jar.take();"
    project.write(files(source, body, members=PAUSING, config=f"optimizer = {optimizer}\n{BRIEF}"))
    result = project.call()
    assert result["summary"] == project.forge_counts() and "warnings" not in result
    assert result["failures"][0]["at"] == "src/S.sol:2"
    covered = project.edit("test/A.t.sol", "jar.take();", "").call("coverage")
    assert covered["status"] == "passed" and covered["totals"]["lines"]["covered"]
