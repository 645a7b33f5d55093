"""What came out differently in two runs of one test, in the source's own names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from forge_analysis.mutate.contracts import BuiltContracts
from forge_analysis.replay.artifacts import BUILT_IN_ERRORS, Program, signature_of
from forge_analysis.replay.decoding import Spelling
from forge_analysis.replay.effects import Effects, Emission, Slot
from forge_analysis.replay.steps import EvmCall
from forge_analysis.replay.variables import StorageNames, undeclared
from forge_test_mcp import Json, grouped, keccak


def by_selector(entries: list[Json], data: str) -> Json | None:
    return next(
        (e for e in entries if keccak(signature_of(e).encode())[:4].hex() == data[2:10]), None
    )


class Difference(NamedTuple):
    subject: str  # the variable, function, event or account
    text: str


OTHER_CALLS = Difference("calls", "it makes other calls")
OTHER_ORDER = Difference("events", "the same events come in another order")


class Differences:
    """`now` ran today's code, and `before` the code at the base."""

    def __init__(self, now: Effects, before: Effects, contracts: BuiltContracts, file: str) -> None:
        self.now, self.before, self.contracts = now, before, contracts
        self.edited_file = file
        self.deployed, self.labels = now.traces[-1].deployed, now.traces[-1].labels
        self.spelling = Spelling(self.account_text)

    def all(self) -> list[Difference]:
        """A getter would only repeat what is said of storage."""
        stored = list(self.in_storage())
        results = self.in_results(of_getters=not stored)
        return [*stored, *results, *self.in_events(), *self.in_payments()]

    def program_at(self, address: str) -> Program | None:
        return self.contracts.artifacts.with_code(self.deployed.get(address, b""))

    def programs_on(self, account: str) -> list[Program]:
        """Behind a proxy, the last implementation comes first."""
        addresses = (
            {account: None}
            | self.before.code_of.get(account, {})
            | self.now.code_of.get(account, {})
        )
        return list(filter(None, map(self.program_at, reversed(addresses))))

    def account_text(self, number: int) -> str:
        address = f"0x{number:040x}"
        if address == self.now.roots[0].address:
            return "the test"
        return self.labels.get(address, address)

    # ── Storage

    @cached_property
    def preimages(self) -> Mapping[int, bytes]:
        return self.now.preimages() | self.before.preimages()

    def in_storage(self) -> Iterator[Difference]:
        for slot in self.now.written | self.before.written:
            now, before = (
                self.now.at_the_end(slot, self.before),
                self.before.at_the_end(slot, self.now),
            )
            if now is not None and before is not None and now != before:
                yield from self.in_slot(slot, now, before)

    def in_slot(self, slot: Slot, now: int, before: int) -> Iterator[Difference]:
        programs = self.programs_on(slot.account)
        is_edited = any(self.edited_file in self.contracts.files_of(each) for each in programs)
        for program in programs:
            if not (layout := self.contracts.layout_of(program)):
                continue
            spelling = Spelling(self.account_text, layout.enums)
            names = StorageNames(layout, layout.variables, self.preimages, spelling)
            variables = names.variables_in(slot.number)
            changed = [each for each in variables if each.bits_of(now) != each.bits_of(before)]
            for each in changed:
                name = each.name if is_edited else f"{program.name}.{each.name}"
                # A short text lies whole in its first slot, with an even length.
                if each.is_text and (each.head != slot.number or (now | before) & 1):
                    yield Difference(name, f"{name} ends with other content")
                else:
                    one, other = (each.text_in(w, spelling) for w in (now, before))
                    yield Difference(name, f"{name} ends as {one}, and was {other}")
            if changed:
                return
        owner = programs[0].name if programs else slot.account
        name = f"{undeclared(slot.number).name} of {owner}"
        yield Difference(name, f"{name} ends as {now:#x}, and was {before:#x}")

    # ── Results and reverts

    def in_results(self, of_getters: bool) -> Iterator[Difference]:
        for now, before in zip(
            self.now.calls_of_the_test, self.before.calls_of_the_test, strict=False
        ):
            if (now.address, now.data[:10]) != (before.address, before.data[:10]):
                yield OTHER_CALLS
                return
            is_compared = now.data == before.data and (of_getters or not now.is_static)
            if is_compared and (now.ok, now.output) != (before.ok, before.output):
                abi = [entry for each in self.programs_on(now.address) for entry in each.abi]
                function = by_selector([e for e in abi if e["type"] == "function"], now.data)
                one, other = (self.ending(call, function, abi) for call in (now, before))
                name = self.applied(function, now.data) if function else f"a call of {now.address}"
                does = "returns" if now.ok else "reverts with"
                did = "returned" if before.ok else "reverted with"
                yield Difference(now.data[:10], f"{name} {does} {one}, and {did} {other}")
        if len(self.now.calls_of_the_test) != len(self.before.calls_of_the_test):
            yield OTHER_CALLS

    def applied(self, entry: Json, data: str) -> str:
        return self.spelling.applied(entry, bytes.fromhex(data[10:]))

    def ending(self, call: EvmCall, function: Json | None, abi: list[Json]) -> str:
        if call.output == "0x":
            return "nothing" if call.ok else "no data"
        if call.ok and function:
            values = self.spelling.decode(function["outputs"], bytes.fromhex(call.output[2:]))
            return values[0] if len(values) == 1 else f"({', '.join(values)})"
        errors = [*BUILT_IN_ERRORS, *(each for each in abi if each["type"] == "error")]
        error = None if call.ok else by_selector(errors, call.output)
        return self.applied(error, call.output) if error else call.output

    # ── Events and ether

    def in_events(self) -> Iterator[Difference]:
        def key(event: Emission) -> object:
            return event.code, tuple(event.log.topics), event.log.data

        def beyond(events: list[Emission], others: list[Emission]) -> Iterator[Emission]:
            spare = Counter(map(key, others))
            for event in events:
                spare[key(event)] -= 1
                if spare[key(event)] < 0:
                    yield event

        new = list(beyond(self.now.events, self.before.events))
        gone = list(beyond(self.before.events, self.now.events))
        if not (new or gone) and list(map(key, self.now.events)) != list(
            map(key, self.before.events)
        ):
            yield OTHER_ORDER
        for alike in grouped([*new, *gone], lambda event: tuple(event.log.topics[:1])):
            sides = ([self.event_text(e) for e in alike if e in side] for side in (new, gone))
            for now, before in zip_longest(*sides):
                text = f"{before} is no longer emitted"
                if now:
                    text = f"{now} is emitted, and {f'it was {before}' if before else 'was not'}"
                yield Difference(str(alike[0].log.topics[:1]), text)

    def event_text(self, event: Emission) -> str:
        program = self.program_at(event.code)
        return self.spelling.event(event.log, program.events if program else {})

    def in_payments(self) -> Iterator[Difference]:
        for account in self.now.received | self.before.received:
            if (now := self.now.received[account]) != (before := self.before.received[account]):
                name = self.account_text(int(account, 16))
                yield Difference(account, f"{name} receives {now} wei, and received {before}")
