"""What a person should look at before they send a plan."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from forge_analysis.replay.artifacts import Program, signature_of
from forge_analysis.replay.decoding import Parameter, head_size, is_dynamic, parts_of
from forge_analysis.simulate.answer import Finding
from forge_analysis.simulate.control import IMPLEMENTATION, Account, address_in, pointers_of, view
from forge_analysis.simulate.execution import Transaction
from forge_analysis.simulate.plan import CREATE2_FACTORY, Plan
from forge_analysis.solidity.layouts import namespace_slot
from forge_analysis.solidity.outline import Member
from forge_test_mcp import Json, Project, keccak, lineage, selectors

LARGEST_CODE = 24_576  # EIP-170. By EIP-3860, init code may have twice that.
STRANGER = f"0x{keccak(b'stranger')[:20].hex()}"
UPGRADED = f"0x{keccak(b'Upgraded(address)').hex()}"
INITIALIZING_MODIFIERS = {"initializer", "reinitializer"}
LIKE_AN_INITIALIZER = re.compile(r"init(iali[sz]e\w*)?|setUp")
MAY_INITIALIZE = re.compile(r"(?i)function\s+\w*(init|setUp)|initializer\b")
INITIALIZABLE = "openzeppelin.storage.Initializable"


def too_large(plan: Plan, project: Project) -> Iterator[Finding]:
    limit = project.config.get("code_size_limit") or LARGEST_CODE
    for address, made in plan.created.items():
        for part, code, most in (
            ("code", made.code, limit),
            ("init code", made.init_code, 2 * limit),
        ):
            if len(code) > most:
                message = f"Its {part} has {len(code)} bytes, and the limit is {most}."
                remedy = "Turn the optimizer on, or split it."
                yield Finding("too_large", [plan.name_of(address)], message, remedy)


def powers_of(holder: str, account: Account) -> str:
    holders = account.holders | {"the proxy's admin": account.pointers.get("admin", "")}
    held = [name for name, who in holders.items() if who == holder and "pending" not in name]
    return ", ".join([*held, *(name for name, who in account.roles.items() if holder in who)])


def deployer_keeps_control(plan: Plan, accounts: Sequence[Account]) -> Iterator[Finding]:
    for account in (each for each in accounts if each.address in plan.created):
        names = [plan.name_of(account.address)]
        deployer = plan.created[account.address].transaction.sender
        if powers := powers_of(deployer, account):
            message = f"{plan.name_of(deployer)} deploys it, and at the end still holds: {powers}."
            for who in (who for name, who in account.holders.items() if "pending" in name):
                message += f" {plan.name_of(who)} has yet to accept."
            remedy = "Hand that over in the script, unless this account is meant to keep it."
            yield Finding("deployer_keeps_control", names, message, remedy)
        if powers := powers_of(CREATE2_FACTORY, account):
            message = f"The CREATE2 factory, for which nobody can act, holds: {powers}."
            remedy = "With a salt, a constructor's msg.sender is the factory. Pass the account in."
            yield Finding("deployer_keeps_control", names, message, remedy)


# ── Initializers


def initializers_of(program: Program, is_behind_a_proxy: bool) -> Iterator[tuple[Json, Member]]:
    """Those that can be called from outside. By its name alone, a function may be anything."""
    artifacts = program.artifacts
    entries = [
        each for each in program.abi if each.get("stateMutability", "view") not in ("view", "pure")
    ]
    file, name = artifacts.contracts[program.path]
    by_name = artifacts.tree.contracts_by_name(file)
    bases = [
        b for each in by_name.get(name, ()) if each.file == file for b in lineage(each, by_name)
    ]
    for base in (each for each in bases if MAY_INITIALIZE.search(each.body)):
        for member in artifacts.outline(base.file).members:
            if member.owner.name != base.name or not member.is_function:
                continue
            runs_once = is_behind_a_proxy or any("nitiali" in word for word in member.mentions)
            is_named_so = LIKE_AN_INITIALIZER.fullmatch(member.name) and runs_once
            if is_named_so or member.attributes & INITIALIZING_MODIFIERS:
                yield from ((e, member) for e in entries if e.get("name") == member.name)


def some_arguments(parameters: Sequence[Parameter]) -> bytes:
    """Values that few checks refuse: no zero, and nothing large."""
    heads, tails, size = b"", b"", sum(map(head_size, parameters))
    for parameter in parameters:
        if parts := parts_of(parameter):
            encoded = some_arguments(parts)
        elif is_dynamic(parameter):
            encoded = bytes(32)
        else:
            encoded = (int(STRANGER, 16) if parameter["type"] == "address" else 1).to_bytes(32)
            encoded = encoded[::-1] if parameter["type"].startswith("bytes") else encoded
        heads += (size + len(tails)).to_bytes(32) if is_dynamic(parameter) else encoded
        tails += encoded if is_dynamic(parameter) else b""
    return heads + tails


def anyone_may_call(plan: Plan, address: str, data: bytes, block: int) -> bool:
    call = {"from": STRANGER, "to": address, "data": f"0x{data.hex()}"}
    return "result" in plan.anvil.replies_to([("eth_call", [call, hex(block)])])[0]


def open_initializer(plan: Plan, address: str, since: Transaction) -> Iterator[Finding]:
    program, names = plan.logic_of(address), [plan.name_of(address)]
    remedy = "Call it in the transaction that deploys or upgrades the contract."
    last_block = max(each.block for each in plan.transactions)
    found = initializers_of(program, address in plan.implementations) if program else ()
    for entry, member in {signature_of(entry): (entry, member) for entry, member in found}.values():
        selector = bytes.fromhex(selectors(signature_of(entry))[0][2:])
        later = plan.transactions[since.number :]
        call = next((t for t in later if t.target == address and t.data[:4] == selector), None)
        if call:
            if anyone_may_call(plan, address, call.data, call.block - 1):
                between = f"Between transactions {since.number} and {call.number}"
                message = f"{between}, anyone can call `{member.name}` first."
                yield Finding("open_initializer", names, message, remedy)
        elif anyone_may_call(plan, address, selector + some_arguments(entry["inputs"]), last_block):
            message = f"Anyone can still call `{member.name}` after the last transaction."
            yield Finding("open_initializer", names, message, remedy)
        elif "initializer" in member.attributes and was_never_initialized(plan, address):
            yield Finding("open_initializer", names, f"`{member.name}` never runs.", remedy)


def was_never_initialized(plan: Plan, address: str) -> bool:
    """By OpenZeppelin 5's own record, for an initializer that refuses our arguments."""
    program = plan.logic_of(address)
    sources = map(plan.artifacts.tree.files.get, program.source_files if program else ())
    if not any(each and INITIALIZABLE in each.text for each in sources):
        return False
    slot = hex(namespace_slot(INITIALIZABLE))
    return int(plan.anvil.ask("eth_getStorageAt", address, slot, "latest"), 16) == 0


def upgrades_in(plan: Plan) -> Iterator[tuple[Transaction, str, str]]:
    """Each with its proxy or beacon, and the new implementation."""
    for transaction in plan.transactions:
        for log in transaction.logs:
            if log["topics"][:1] == [UPGRADED]:
                implementation = (log["topics"][1:] or [log["data"]])[0]  # some don't index it
                yield transaction, log["address"], f"0x{implementation[-40:]}"


def open_initializers(plan: Plan, accounts: Sequence[Account]) -> Iterator[Finding]:
    """An implementation's own is left to `review`."""
    since = {address: made.transaction for address, made in plan.created.items()}
    since |= {proxy: transaction for transaction, proxy, _ in upgrades_in(plan)}
    behind = {each.pointers.get("implementation") for each in accounts}
    behind |= {implementation for _, _, implementation in upgrades_in(plan)}
    for address, transaction in since.items():
        if address not in behind:
            yield from open_initializer(plan, address, transaction)


# ── Upgrades


def implementation_before(plan: Plan, proxy: str, transaction: Transaction) -> str | None:
    block = hex(transaction.block - 1)
    [pointers] = pointers_of(plan.anvil, [proxy], block)
    [of_a_beacon] = plan.anvil.replies_to([view(proxy, IMPLEMENTATION, block)])
    return pointers.get("implementation") or address_in(of_a_beacon)


def misfits(old: Program, new: Program, project: Project) -> list[tuple[str, str]] | None:
    """Each with its remedy, by `review`'s comparison; None if solc gave no layouts."""
    from forge_analysis.review import storage
    from forge_analysis.review.compiling import compile_files
    from forge_analysis.review.versions import Version

    wanted = [each.artifacts.contracts[each.path] for each in (old, new)]
    version = Version(project, project.config["src"], project.config["remappings"])
    version.load({file: file for file, _ in wanted})
    compiled = compile_files(version, {file for file, _ in wanted}).contracts
    pair = [each for key in wanted for each in compiled if (each.file, each.name) == key]
    return [each[1:] for each in storage.misfits(*pair)] if len(pair) == 2 else None


def storage_findings(plan: Plan, project: Project, not_checked: list[str]) -> Iterator[Finding]:
    compared: dict[tuple[Program, Program], list[tuple[str, str]] | None] = {}
    for transaction, proxy, implementation in upgrades_in(plan):
        if not (before := implementation_before(plan, proxy, transaction)):
            continue
        old, new = plan.program_at(before), plan.program_at(implementation)
        name = plan.name_of(proxy)
        if old and new and (old, new) not in compared:
            compared[old, new] = [] if old is new else misfits(old, new, project)
        if not (old and new) or (found := compared[old, new]) is None:
            unknown = plan.name_of(implementation if old else before)
            not_checked.append(
                f"The storage of {name}: no source of the project compiles to {unknown}."
            )
            continue
        for message, remedy in found:
            yield Finding("storage", [name], f"From {old.name} to {new.name}: {message}", remedy)
