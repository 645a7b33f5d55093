"""Storage, or the block, doesn't hold what the source suggests."""

from __future__ import annotations

from forge_analysis.diagnosis.analysis import Facts
from forge_analysis.diagnosis.evidence import Evidence, Role
from forge_analysis.diagnosis.symptoms import cheatcode_calls
from forge_analysis.diagnosis.traps.case import Trap, needs_steps, where
from forge_analysis.replay.cheats import ROLLBACKS, cheatcode_of
from forge_analysis.replay.opcodes import CHAINID, NUMBER, SSTORE, TIMESTAMP, TLOAD, TSTORE
from forge_analysis.replay.source_points import SourcePoint
from forge_analysis.replay.steps import NOT_CONTRACTS
from forge_analysis.replay.values import GUESSED, CallContext, Value
from forge_test_mcp import lineage

CLOCKS = {TIMESTAMP: ("timestamp", "warp"), NUMBER: ("number", "roll")}


def declaration_of(name: str, load: Value, facts: Facts) -> SourcePoint | None:
    artifacts, program = facts.replay.artifacts, load.detail.context.program
    own_file = artifacts.contracts[program.path][0]
    outlines = map(artifacts.outline, dict.fromkeys((own_file, *program.source_files)))
    by_name = artifacts.tree.contracts_by_name(own_file)
    owners = {
        base.name for each in by_name.get(program.name, ()) for base in lineage(each, by_name)
    }
    for outline in outlines:
        for member in outline.members:
            if not member.is_function and member.name == name and member.owner.name in owners:
                return artifacts.point(outline, member.span.start)
    return None


@needs_steps
def slot_under_another_name(facts: Facts) -> Trap | None:
    """After an upgrade, two versions may lay out one account's storage differently."""

    def declared(context: CallContext) -> set[str]:
        layout = context.program and facts.names.layout_of(context.program)
        return {each["label"] for each in layout.variables} if layout else set()

    for account, variable, (load, *_) in facts.reads:
        reader = load.detail.context
        for change in reversed(facts.history.changes):
            writer, was = change.context, change.variable
            is_there = change.last.detail.slot == load.detail.slot and was.mask & variable.mask
            is_related = is_there or was.name == variable.name
            if not is_related or change.account != account or change.last.time > load.time:
                continue
            old, new, roots = declared(writer), declared(reader), {was.path[0], variable.path[0]}
            is_declared = was.path[0] in old and variable.path[0] in new
            if not (writer.program and is_declared) or writer.program is reader.program:
                break
            is_a_proxy = writer.is_own_contract != reader.is_own_contract
            if is_there and not (len(roots) == 2 and (roots & old & new or is_a_proxy)):
                break  # the same variable, perhaps renamed
            point, name = declaration_of(variable.path[0], load, facts), writer.program.name
            place = " ({}:{})".format(*point.line) if point else ""
            slot = "the slot" if is_there else "another slot or offset than the one"
            why = f"is in {slot} where `{name}` has `{was.name}`"
            return Trap(
                f"`{reader.program.name}` reads `{variable.name}`{place} from {slot} that "
                f"`{name}` wrote as `{was.name}`{where(change.last)}. They share one account's "
                "storage, and their layouts differ.",
                evidence=[Evidence(point, Role.DECIDES, why)] if point else (),
            )
    return None


@needs_steps
def forgotten_write(facts: Facts) -> Trap | None:
    """`isolate` clears transient storage, and a snapshot takes back the test's own variables."""
    replay = facts.replay
    for account, variable, (load, *_) in facts.reads:
        lost = replay.machine.forgotten.get((load.kind == TLOAD, *load.detail[:2]))
        write = lost and (lost if lost.kind in (SSTORE, TSTORE) else lost.detail.last_write)
        if not write or write.time > load.time or write.number == load.number:
            continue
        if (last := load.detail.last_write) and last.time > write.time:
            continue
        rollbacks = [
            c for c in cheatcode_calls(replay, *ROLLBACKS) if write.time < c.began < load.time
        ]
        if rollbacks and account == replay.trace.suite_address:
            return Trap(
                f"`vm.{cheatcode_of(rollbacks[0].call).name}`{where(rollbacks[0])} took back the "
                f"test's own write of `{variable.name}`{where(write)}. Use a local variable.",
                True,
            )
        if load.kind == TLOAD and not rollbacks:
            return Trap(
                f"`{variable.name}` is transient, and read 0: with `isolate`, each call that a "
                "test makes is a transaction of its own. Make both calls from one function of a "
                "helper contract, or turn `isolate` off for this test."
            )
    return None


@needs_steps
def etched_without_storage(facts: Facts) -> Trap | None:
    """`vm.etch` copies code. No constructor runs, and no storage comes with it."""
    used = facts.replay.machine.cheats.used
    etched = {each.account for each in used if each.name == "etch"} - set(NOT_CONTRACTS)
    for read in facts.reads:
        load = read.influence.value
        if read.account in etched and not (load.number or load.detail.last_write):
            return Trap(
                f"`{read.variable.name}` is empty in {facts.names.account(read.account)}, whose "
                "code came from `vm.etch`. That copies no storage and runs no constructor."
            )
    return None


@needs_steps
def block_read_late_under_via_ir(facts: Facts) -> Trap | None:
    """`via_ir` takes the time and the block number for constants, and reads them where it likes."""
    frames = facts.replay.stack[:1] if facts.replay.artifacts.via_ir else ()
    statements = [each.statement for f in frames for each in f.neighbours if each.statement]
    statements = [each for each in statements if each.start <= frames[0].offset]
    for opcode, (word, cheatcode) in CLOCKS.items():
        moves = (cheatcode, "skip", "rewind") if opcode == TIMESTAMP else (cheatcode,)
        moved = [each.start for each in statements if any(c.name in moves for c in each.calls)]
        for saved in statements:
            is_saved_before = f"block.{word}" in saved.text and moved and saved.start < moved[-1]
            users = (each for each in statements if is_saved_before and each.start > saved.start)
            if any(saved.assigns in each.uses and each.start > moved[0] for each in users):
                return Trap(
                    f"Under via_ir, `{saved.assigns}` may be read after `vm.{cheatcode}`, since "
                    f"solc takes `block.{word}` for a constant. Use `vm.getBlock{word.title()}()`."
                )
    return None


@needs_steps
def chain_id_read_early(facts: Facts) -> Trap | None:
    """A constructor may keep the chain's id, as in a domain separator."""
    reads = (each.value for each in facts.influences if each.value.kind == GUESSED)
    now = facts.replay.machine.cheats.block.get(CHAINID)
    for value in reads:
        if value.detail == CHAINID and value.is_reported and now not in (None, value.number):
            return Trap(
                f"`block.chainid` was {value.number} when it was read{where(value)}, and that went "
                f"into the failed check. `vm.chainId` made it {now} only later."
            )
    return None


@needs_steps
def clock_never_moved(facts: Facts) -> Trap | None:
    """A test starts in block 1, one second after 1970 began."""
    failed = facts.replay.failed_call
    used = {each.name for each in facts.replay.machine.cheats.used}
    for value in facts.direct if failed and failed.call.address not in NOT_CONTRACTS else ():
        is_at_the_start = value.kind == GUESSED and value.is_reported and value.number == 1
        if is_at_the_start and value.detail in CLOCKS and CLOCKS[value.detail][1] not in used:
            word, cheatcode = CLOCKS[value.detail]
            fact = f"`block.{word}` went into it, and is 1 in a test until `vm.{cheatcode}`"
            return Trap(f"{facts.symptom.cause} {fact} sets it.".strip())
    return None
