"""Each name, key and value is read by its declared type, and a guess is never printed."""

import json
import re

import pytest
from replayed import BUILDS, CHEATS, each_build, failures_of
from support import Project

from forge_analysis.solidity.layouts import namespace_slot

LONG = "a sentence that needs more than the thirty-one bytes of one slot"
SHOP = """type Delta is int24;
contract Crate {}
contract Shop {
    enum Phase { Shut, Open, Sold }
    struct Lease { uint256 rent; uint256 since; }
    int16 public drift; bool public lit; Phase public phase; Delta public delta; bytes2 public tag;
    uint16[7] public shelves;
    mapping(address => uint256) public credit;
    uint256 public limit;
    string public sign;
    Lease lease = Lease(4, 0);
    uint256 public owed;
    mapping(uint256 => uint256) public seen;
    uint8[4] public lanes;
    address keeper = address(0xBEEF);
    uint256 transient public depth;
    function pack() external {
        drift = -9;
        lit = true;
        phase = Phase.Sold;
        delta = Delta.wrap(-70000);
        tag = 0x00ab;
    }
    function stock() external {
        shelves[2] = 12;
        shelves[5] = 15;
    }
    function lend(address to, uint256 n) external { credit[to] += n; }
    function setLimit(uint256 n) external { limit = n; }
    function paint(string calldata text) external { sign = text; }
    string public spare;
    function copy() external { spare = sign; }
    mapping(bytes4 => mapping(Phase => uint256)[3]) public deep;
    function bury() external { deep[0xdead0000][1][Phase.Sold] = 6; }
    function signLength() external view returns (uint256) { return bytes(sign).length; }
    function due(uint256 at) private view returns (uint256 sum, uint256 rent) {
        rent = lease.rent;
        sum = rent * (at - lease.since);
    }
    function bill(uint256 at) external { (uint256 sum,) = due(at); owed += sum; }
    function dive() external { depth = 7; }
    function scale(int256 x, int256 by) external pure returns (int256) {
        return x * by;
    }
    function shelve(address) external view { require(msg.sender == keeper, "keeper"); }
    function atMost(uint256 n) external view { require(n <= limit); }
    function above(int16 n) external view { require(n < drift); }
    function during(Phase wanted) external view { require(phase == wanted); }
    function shining(bool wanted) external view { require(lit == wanted); }
    function affordable(uint256 n) external view { require(n < msg.sender.balance); }
    function mark() external { seen[msg.sender.balance] = 5; }
    function steer() external { lanes[msg.sender.balance % 4] = 5; }
    function weigh() external { limit = msg.sender.balance; }
}
contract Front {
    function point(address to) external { assembly { sstore(LOGIC, to) } }
    fallback() external { assembly {
        calldatacopy(0, 0, calldatasize())
        let ok := delegatecall(gas(), sload(LOGIC), 0, calldatasize(), 0, 0)
        returndatacopy(0, 0, returndatasize())
        if iszero(ok) { revert(0, returndatasize()) }
        return(0, returndatasize())
    } }
}
contract First {
    /// @custom:storage-location erc7201:shop.till
    struct Till { int64 cash; mapping(address => bool) clerks; }
    function till() private pure returns (Till storage t) { assembly { t.slot := TILL } }
    function take() external { till().cash = -5; }
    function hire(address who) external { till().clerks[who] = true; }
    function cash() external view returns (int64) { return till().cash; }
    function works(address who) external view returns (bool) { return till().clerks[who]; }
}
contract Second {
    /// @custom:storage-location erc7201:shop.till
    struct Till { int64 float; uint8 drawers; }
    function till() private pure returns (Till storage t) { assembly { t.slot := TILL } }
    function open() external { till().drawers = 3; }
    function drawers() external view returns (uint8) { return till().drawers; }
}"""
SHOP += f"""
uint256 constant LOGIC = 0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc;
uint256 constant TILL = {namespace_slot("shop.till")};"""
LEND = 'vm.label(address(1001), "kim"); vm.label(address(1002), "lee"); s.lend(address(1001), 8);'
RICH = "vm.deal(address(this), 777);"
# The body of a failing test, and what is told of it.
CASES = {
    "signed": ("s.pack(); require(s.drift() == 2);", "drift: 0 → -9 at src/Shop.sol:18 (pack)"),
    "bool": ("s.pack(); s.shining(false);", "lit: false → true at src/Shop.sol:19 (pack)"),
    "enum": ("s.pack(); s.during(Shop.Phase.Open);", "phase: Shut → Sold", "during(Open)"),
    "value_type": ("s.pack(); require(Delta.unwrap(s.delta()) == 2);", "delta: 0 → -70000"),
    "fixed_bytes": ("s.pack(); require(s.tag() == 0);", "tag: 0x0000 → 0x00ab"),
    "packed_array": ("s.stock(); vm.assertEq(s.shelves(5), 2);", "shelves[5]: 0 → 15"),
    "keys": (
        f"{LEND} vm.assertEq(s.credit(address(1002)), 8);",
        "credit[kim]: 0 → 8",
        "credit[lee]: 0, never written",
    ),
    "overflow": ("s.scale(-(2**200), 2**90);", f"computes {-(2**200)} * {2**90}"),
    "spent_prank": ("vm.prank(address(0xBEEF)); s.shelve(address(new Crate()));", "`vm.prank`"),
    "largest": ("s.setLimit(type(uint256).max); require(s.limit() == 2);", f"0 → {2**256 - 1}"),
    "named_result": ("s.bill(1); s.bill(2); vm.assertEq(s.owed(), 8);", "owed: 4 → 12"),
    "short_string": ('s.paint("hi"); vm.assertEq(s.signLength(), 1);', 'sign: "" → "hi"'),
    "long_string": (
        f's.paint("hi"); s.paint("{LONG}"); vm.assertEq(s.signLength(), 1);',
        f'sign: "hi" → "{LONG}"',
    ),
    "copied_string": (
        f's.paint("{LONG}"); s.copy(); vm.assertEq(bytes(s.spare()).length, 1);',
        f'spare: "" → "{LONG}"',
    ),
    "constant_keys": (
        "s.bury(); vm.assertEq(s.deep(0xdead0000, 1, Shop.Phase.Sold), 2);",
        "deep[0xdead0000][1][Sold]: 0 → 6",
    ),
    "transient": ("s.pack(); s.dive(); vm.assertEq(s.depth(), 1);", "depth: 0 → 7"),
    "unset_transient": ("s.pack(); vm.assertEq(s.depth(), 1);", "depth: 0, never written"),
    "beside_transient": ("s.dive(); require(s.drift() == 2);", "drift: 0, never written"),
    "namespace": ("First(f).take(); require(First(f).cash() == 1);", "f.take() ⇒ cash: 0 → -5"),
    "namespace_key": (
        "First(f).hire(address(this)); require(!First(f).works(address(this)));",
        "clerks[test]: false → true",
    ),
    "upgrade": (
        "Front(f).point(address(new Second())); Second(f).open();"
        "vm.assertEq(Second(f).drawers(), 1);",
        "drawers: 0 → 3",
    ),
    "stored_balance": (f"{RICH} s.weigh(); vm.assertEq(s.limit(), 2);", "limit: 0 → 777"),
}
VALUES = {
    "address": ("s.shelve(address(0));", {"msg.sender": "test", "keeper": f"0x{0xBEEF:040x}"}),
    "number": ("s.setLimit(3); s.atMost(10**46);", {"n": str(10**46), "limit": "3"}),
    "maximum": ("s.setLimit(3); s.atMost(2**256 - 1);", {"n": str(2**256 - 1), "limit": "3"}),
    "negative": ("s.pack(); s.above(-2);", {"n": "-2", "drift": "-9"}),
    "members": (
        "s.pack(); s.during(Shop.Phase.Shut);",
        {"phase and wanted": {"Sold", "Shut"}},
    ),
    "truth": ("s.pack(); s.shining(false);", {"lit and wanted": {"true", "false"}}),
}
# The machine takes a balance for 1.
GUESSES = {
    "guessed_operand": f"{RICH} s.affordable(900);",
    "guessed_key": f"{RICH} s.mark(); vm.assertEq(s.seen(777), 2);",
    "guessed_index": "vm.deal(address(this), 6); s.steer(); vm.assertEq(s.lanes(2), 2);",
    "guessed_value": "vm.deal(address(this), 0); s.weigh(); vm.assertEq(s.limit(), 2);",
}
BODIES = {name: case[0] for name, case in (CASES | VALUES).items()} | GUESSES
TESTS = "\n".join(f"function test_{name}() public {{ {body} }}" for name, body in BODIES.items())
SUITE = f"""import "../src/Shop.sol"; {CHEATS}
contract ShopTest {{
    Shop s = new Shop();
    address f = address(new Front());
    function setUp() public {{ Front(f).point(address(new First())); }}
    {TESTS}
}}"""


@pytest.fixture(scope="module", params=each_build("storage"))
def failures(request, tmp_path_factory):
    config = f"[profile.default]\n{BUILDS[request.param]}"
    files = {"foundry.toml": config, "src/Shop.sol": SHOP, "test/Shop.t.sol": SUITE}
    return failures_of(Project(tmp_path_factory.mktemp("shop")).write(files))


def text_of(failure):
    return "\n".join([failure["cause"], *failure["state"], *failure["story"]])


@pytest.mark.parametrize("name", CASES)
def test_what_is_told(failures, name):
    text = text_of(failures[f"test_{name}"])
    for expected in CASES[name][1:]:
        assert expected in text
    assert not re.search(r"None|slot \d|→ -1\b|Most likely|before anything", text)


@pytest.mark.parametrize("name", VALUES)
def test_values_have_their_declared_types(failures, name):
    def unordered(text):
        both = text.removesuffix(", in either order")
        return text if both == text else set(both.split(" and "))

    values = failures[f"test_{name}"]["values"]
    assert {key: unordered(text) for key, text in values.items()} == VALUES[name][1]


@pytest.mark.parametrize("name", GUESSES)
def test_a_guess_is_not_printed(failures, name):
    failure = failures[f"test_{name}"]
    assert failure["story"]
    assert not re.search(r"\[1\]|(→|:|=) 1\b", text_of(failure))
    assert "1" not in failure["values"].values()


@pytest.mark.parametrize(("name", "other"), [("transient", "drift"), ("beside_transient", "depth")])
def test_a_transient_slot_is_not_the_stored_one_of_its_number(failures, name, other):
    assert other not in text_of(failures[f"test_{name}"])


def test_a_secret_stays_redacted_whatever_type_holds_it(project):
    key, phrase = 0xF1 << 248 | 0x1234567890ABCDEF1234567890ABCDEF, "wh1sper-" * 6
    suite = f"""{CHEATS} contract Safe {{ int256 public n; string public words;
        function keep(int256 a, string calldata b) external {{ n = a; words = b; }} }}
    contract SafeTest {{ function test_keep() public {{ Safe safe = new Safe();
        safe.keep(int256(vm.envUint("PRIVATE_KEY")), vm.envString("API_SECRET"));
        require(safe.n() == 3); }} }}"""
    project.write({".env": f"PRIVATE_KEY={key:#x}\nAPI_SECRET={phrase}\n", "test/S.t.sol": suite})
    result = project.call("explain_failure", test="test_keep", variable="words")
    text = json.dumps(result, ensure_ascii=False)
    assert "n: 0 → [redacted:PRIVATE_KEY]" in text
    assert '"" → "[redacted:API_SECRET]"' in result["writes"][0]
    for form in (f"{key:x}", str(key), str(2**256 - key), phrase, phrase.encode().hex()):
        assert form[:16] not in text
