"""Each known trap in its usual shapes, beside failures that only look like it."""

import json

import pytest
from support import SOLIDITY, Project, failure_of

from forge_analysis.diagnosis import run, traps

pytestmark = pytest.mark.xdist_group("trap_shapes")
FIXTURE = SOLIDITY / "traps"

# By test: the rule that speaks, text of the line that fails, and then words of the cause.
MISTAKES = {
    "internalRevert": ("expect_revert_of_an_internal_call", "half(3)", "allow_internal_expect"),
    "selectorAlone": ("selector_for_a_whole_error", "revert Closed", "Closed(4)", "selector"),
    "expectationOnAnArgument": ("expectation_spent_early", "dock.depth()", "on `dock.depth()`"),
    "expectationOnTheLineBefore": ("expectation_spent_early", "n = dock.depth()", "dock.depth()"),
    "expectationBehindAProxy": ("expectation_spent_early", "front.depth()", ".depth()`"),
    "rawCall": ("expected_revert_returns_true", "assertFalse", "expectRevert", "returns true"),
    "prankOnAnArgument": ("prank_spent_early", "master only", "spent on `dock.depth()`"),
    "prankOnTwoArguments": ("prank_spent_early", "master only", "from test, and not from MASTER"),
    "prankInAModifier": ("prank_spent_early", "master only", "spent on `dock.depth()`"),
    "prankOnTheLineBefore": ("prank_spent_early", "-= n", "spent on `dock.cargo(SAILOR)`"),
    "prankBehindAProxy": ("prank_spent_early", "-= n", "from test, and not from SAILOR"),
    "prankAndALibrary": ("prank_out_of_reach", "master only", "startPrank", "call of `Crew`"),
    "prankAndAHelper": ("prank_out_of_reach", "master only", "from Deckhand, and not from MASTER"),
    "broadcast": ("deployed_by_a_broadcast", "clerk only", "new Office()", "vm.startBroadcast"),
    "noCallback": ("no_such_function", "revert Refused", "test contract", "`onERC1155Received`"),
    "noReceive": ("no_such_function", "not remitted", "test contract", "`receive`"),
    "noReceiveForAHelper": ("no_such_function", "revert Refused", "`receive`"),
    "noReceiveForATransfer": ("no_such_function", "transfer(msg.value)", "`receive`"),
    "mockTooShort": ("reply_too_short", "gauge.range()", "`Gauge::range`", "32 bytes", "mockCall"),
    "snapshot": ("forgotten_write", "assertEq", "vm.revertToState", "write of `ghost`"),
}
SURPRISES = {
    "shiftedOntoAnother": ("slot_under_another_name", "knots()", "`knots`", "wrote as `miles`"),
    "shiftedOntoNothing": ("slot_under_another_name", "miles()", "`miles`", "another slot"),
    "shiftedMapping": ("slot_under_another_name", "legs(1)", "`legs[1]`", "another slot"),
    "proxyHasAVariable": ("slot_under_another_name", "knots()", "`CarelessRelay`", "`keeper`"),
    "mockOfAnotherArgument": ("mock_for_other_calls", "assertEq", "level(4)", "gauge.level(3)"),
    "mockOfAnotherFunction": ("mock_for_other_calls", "gauge.level", "no code", "SAILOR.range()"),
    "precompile": ("halt_in_the_last_call", "not remitted", "is a precompile"),
    "shortOfEther": ("halt_in_the_last_call", "transfer(7)", "b0b0.call{value: 7}", "less ether"),
    "noCode": ("call_to_no_code", "coin.ping()", "SAILOR, which has no code"),
    "noCodeForAValue": ("call_to_no_code", "coin.transfer", "SAILOR, which has no code"),
    "noCodeInACheck": ("call_to_no_code", "require(coin", "SAILOR, which has no code"),
    "noReply": ("reply_too_short", "coin.transfer", "`OldCoin::transfer`", "returned 0 bytes"),
    "noReplyInACheck": ("reply_too_short", "require(coin", "returned 0 bytes"),
    "noFunction": ("no_such_function", "coin.ping()", "`OldCoin`, which has no function `ping`"),
    "clock": ("clock_never_moved", '"ebb"', "`block.timestamp`", "vm.warp"),
    "clockUnderflows": ("clock_never_moved", "- 6 hours", "1 - 21600", "vm.warp"),
    "warpedButNotRolled": ("clock_never_moved", "unconfirmed", "`block.number`", "vm.roll"),
    "chainId": ("chain_id_read_early", "unsigned", "was 31337", "`vm.chainId` made it 10"),
    "etched": ("etched_without_storage", "n / depth", "`depth` is empty", "vm.etch"),
    "relativeToZero": ("relative_to_zero", "assertApproxEqRel", "assertApproxEqAbs"),
    "handOverFails": ("deployed_by_a_broadcast", "clerk only", "vm.startBroadcast"),
    "helperOfAStranger": ("prank_out_of_reach", "master only", "and not from SAILOR"),
    "saltTwice": ("halt_in_the_last_call", "new Crate", "CreateCollision"),
    "afterASpill": ("failure_before_the_test", "-= n", "`spill`", "underflow"),
    "tons": ("fuzzer_goes_round_the_handler", "hold.tons()", "`Stevedore`", "targetContract"),
    "revertWithoutACall": ("expect_revert_of_an_internal_call", "expectRevert", "Nothing reverted"),
}
# No rule speaks. By test: how the cause ends, if the failed check itself gives one.
TWINS = {
    **dict.fromkeys(("renamed", "renamedAndEtched", "libraryWrites"), ""),
    **dict.fromkeys(("prankForAView", "prankForACreation"), ""),
    **dict.fromkeys(("getterShouldRevert", "constructorShouldRevert", "anotherError"), ""),
    **dict.fromkeys(("optionalCallback", "optionalPayment", "paymentThenACheck"), ""),
    **dict.fromkeys(("errorNamedOutOfGas", "warpedTooLittle", "ownVariable"), ""),
    "eventAfterAGetter": "emitted Moored(berth: 11). They differ in berth.",
    "eventWithoutACall": "No call that could emit the event follows `vm.expectEmit`.",
    "anotherAmount": "b0b0, 700).",
}
ELSEWHERE = {
    *("enum_out_of_range", "variable_set_by_another_test", "reason_only_in_the_trace"),  # below
    *("out_of_gas", "assume_rejects", "block_read_late_under_via_ir"),  # test_traps.py
    "artifact_left_out_by_a_filter",  # test_notes.py
}


class Harbour:
    """A reply merges the failures of one statement, so each one's own analysis is kept too."""

    def __init__(self, project):
        self.project, self.rules, self.analyses, self.replies = project, {}, {}, {}

    def analyse(self, case):
        name = case.test.id.name.partition("_")[2]
        self.rules[name] = next((rule.__name__ for rule in traps.TRAPS if rule(case)), None)
        self.analyses[name] = traps.analyse_case(case)
        return self.analyses[name]

    def check(self, name, rule, line, *words):
        analysis = self.analyses[name]
        assert self.rules[name] == rule
        assert line in text_at("{}:{}".format(*analysis.frames[0].line))
        assert [each for each in words if each not in analysis.cause] == []

    def only(self, test):
        return self.project.call(match_test=f"test_{test}\\b")


def text_at(place):
    file, line = place.split(":")
    return (FIXTURE / file).read_text().splitlines()[int(line) - 1]


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    found = Harbour(Project(tmp_path_factory.mktemp("traps")).copy(FIXTURE))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "analyse_case", found.analyse)
        for suites in ("Mistakes", "Surprises", "Twins", "Environment|Untargeted|Oddities"):
            found.replies[suites] = found.project.call(match_contract=suites, max_bytes=65536)
    return found


def test_every_rule_has_a_case():
    covered = {row[0] for row in (MISTAKES | SURPRISES).values()}
    assert covered | ELSEWHERE == {rule.__name__ for rule in traps.TRAPS}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_of_the_test(harbour, name):
    harbour.check(name, *MISTAKES[name])
    assert not harbour.analyses[name].evidence


@pytest.mark.parametrize("name", SURPRISES)
def test_a_trap_that_leaves_the_source_under_suspicion(harbour, name):
    harbour.check(name, *SURPRISES[name])
    assert harbour.analyses[name].evidence


@pytest.mark.parametrize("name", TWINS)
def test_a_failure_that_only_looks_like_a_trap(harbour, name):
    analysis = harbour.analyses[name]
    assert harbour.rules[name] is None and analysis.evidence
    assert analysis.cause.endswith(TWINS[name]) if TWINS[name] else not analysis.cause


def test_mistakes_of_tests_have_causes_and_no_suspects(harbour):
    reply = harbour.replies["Mistakes"]
    assert reply["summary"]["failed"] == len(MISTAKES) and "suspects" not in reply
    assert all(each["cause"] and each["at"] for each in reply["failures"])


def test_no_reply_guesses_or_shows_the_temporary_folder(harbour):
    text = json.dumps(harbour.replies)
    assert "Most likely" not in text and "/forge-test-mcp-" not in text


def test_an_enum_out_of_range(harbour):
    harbour.check("enum", "enum_out_of_range", "function test_enum", "outside its range")
    assert not harbour.analyses["enum"].evidence


def test_a_variable_that_another_test_set(harbour):
    failure = failure_of(harbour.replies["Environment|Untargeted|Oddities"], "test_second")
    assert harbour.rules["second"] == "variable_set_by_another_test"
    assert "HARBOUR_TOLL. `vm.setEnv` at test/Traps.t.sol:" in failure["cause"]


def test_without_steps_the_trace_gives_the_reason(harbour, monkeypatch):
    monkeypatch.setattr(run.Diagnosis, "replay_failures", lambda *_: None)
    [failure] = harbour.only("noFunction")["failures"]
    assert "failed: unrecognized function selector" in failure["cause"]


def test_a_shifted_variable_is_suspected_in_its_own_contract(harbour):
    reply = harbour.only("shiftedOntoAnother")
    file, line = (place := reply["suspects"][0]["at"]).split(":")
    assert "knots" in text_at(place) and "wind" in text_at(f"{file}:{int(line) - 1}")
    assert f"({place})" in reply["failures"][0]["cause"] and "didn't write" not in str(reply)


def test_the_line_that_made_an_unexpected_argument_is_suspected(harbour):
    assert "gross / 8" in text_at(harbour.only("anotherAmount")["suspects"][0]["at"])


@pytest.mark.parametrize(
    ("test", "has", "lacks"),
    [
        ("prankBehindAProxy", ["Dock::unload(4) [delegatecall]"], "::fallback"),
        ("noCallback", ["onERC1155Received(1)", "unrecognized function selector"], "VM::"),
        ("precompile", ["Agent::remit", "PrecompileError"], "VM::"),
        ("saltTwice", ["Agent::pack(12)", "CreateCollision"], "pack(11)"),
        (
            "prankAndALibrary",
            ["VM::startPrank", "Crew::", "[delegatecall]", "Dock::dredge(12)"],
            "assert",
        ),
        ("selectorAlone", ["VM::expectRevert", "Dock::enter(4)"], "assert"),
    ],
)
def test_the_short_trace(harbour, test, has, lacks):
    [failure] = harbour.only(test)["failures"]
    trace = "\n".join(failure["trace"])
    assert [each for each in has if each not in trace] == [] and lacks not in trace
