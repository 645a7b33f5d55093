"""What each proxy points to, and who holds each owner and role after the last transaction."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from forge_analysis.replay.variables import ERC_1967
from forge_analysis.simulate.anvil import Anvil, Call
from forge_analysis.simulate.plan import CLONE, CREATE2_FACTORY, Plan
from forge_test_mcp import Json, keccak, selectors

CONTROLLER = re.compile(r"_?(pending)?(owner|admin|governor|governance|guardian|authority)", re.I)
ROLE_GRANTED = f"0x{keccak(b'RoleGranted(bytes32,address,address)').hex()}"
TRUE = f"0x{1:064x}"
HAS_ROLE, IMPLEMENTATION = selectors("hasRole(bytes32,address)", "implementation()")


@dataclass
class Account:
    """A contract that the script deploys or calls."""

    address: str
    pointers: dict[str, str] = field(default_factory=dict)  # implementation, admin and beacon
    holders: dict[str, str] = field(default_factory=dict)  # by getter, such as `owner`
    roles: dict[str, list[str]] = field(default_factory=dict)


def view(address: str, data: str, block: str = "latest") -> Call:
    return "eth_call", [{"to": address, "data": data}, block]


def address_in(reply: Json) -> str | None:
    """None for the zero address, and for anything else than one address."""
    word = reply.get("result") or ""
    return f"0x{word[-40:]}" if len(word) == 66 and 0 < int(word, 16) < 2**160 else None


def pointers_of(
    anvil: Anvil, addresses: Sequence[str], block: str = "latest"
) -> list[dict[str, str]]:
    reads = [
        ("eth_getStorageAt", [each, hex(slot), block]) for each in addresses for slot in ERC_1967
    ]
    words = iter(anvil.replies_to(reads))
    found = [
        {name: target for name in ERC_1967.values() if (target := address_in(next(words)))}
        for _ in addresses
    ]
    for each in (each for each in found if "beacon" in each):
        [reply] = anvil.replies_to([view(each["beacon"], IMPLEMENTATION, block)])
        each |= {"implementation": target} if (target := address_in(reply)) else {}
    return found


def getters_of(plan: Plan, address: str) -> Iterator[str]:
    """Without its source, only the usual one can be tried."""
    if not (program := plan.logic_of(address)):
        yield "owner"
    for entry in program.abi if program else ():
        outputs = [each["type"] for each in entry.get("outputs", ())]
        name = entry.get("name", "")
        is_wanted = CONTROLLER.fullmatch(name) or name == "implementation"
        if is_wanted and outputs == ["address"] and not entry["inputs"]:
            yield name


def read_getters(plan: Plan, accounts: Iterable[Account]) -> None:
    getters = [(each, name) for each in accounts for name in getters_of(plan, each.address)]
    calls = (view(each.address, selectors(f"{name}()")[0]) for each, name in getters)
    for (account, name), reply in zip(getters, plan.anvil.replies_to(calls), strict=True):
        if holder := address_in(reply):
            (account.pointers if name == "implementation" else account.holders)[name] = holder


def read_roles(plan: Plan, accounts: Mapping[str, Account], logs: Iterable[Json]) -> None:
    """Those that the plan grants, and that are still held."""
    granted = (log for log in logs if log["topics"][:1] == [ROLE_GRANTED] and log["topics"][2:])
    grants = dict.fromkeys((log["address"], *log["topics"][1:3]) for log in granted)
    calls = (view(address, f"{HAS_ROLE}{role[2:]}{who[2:]}") for address, role, who in grants)
    for (address, role, who), reply in zip(grants, plan.anvil.replies_to(calls), strict=True):
        if reply.get("result") == TRUE:
            name = plan.role_name(bytes.fromhex(role[2:]))
            accounts[address].roles.setdefault(name, []).append(f"0x{who[-40:]}")


def accounts_at_the_end(plan: Plan) -> list[Account]:
    logs = [log for each in plan.transactions for log in each.logs]
    called = (each.target for each in plan.transactions if each.target and each.data)
    touched = dict.fromkeys([*plan.created, *called, *(log["address"] for log in logs)])
    addresses = [each for each in touched if each != CREATE2_FACTORY]
    pointers = pointers_of(plan.anvil, addresses)
    accounts = {each.address: each for each in map(Account, addresses, pointers)}
    for address, account in accounts.items():
        if (made := plan.created.get(address)) and (clone := CLONE.match(made.code)):
            account.pointers["implementation"] = f"0x{clone[1].hex()}"
        if "implementation" in account.pointers:
            plan.implementations[address] = account.pointers["implementation"]
    read_getters(plan, accounts.values())
    read_roles(plan, accounts, logs)
    return list(accounts.values())
