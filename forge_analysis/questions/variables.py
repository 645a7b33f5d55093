"""`variable`: each write to a state variable, from the suite's constructor on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import chain

from forge_analysis.diagnosis.storage import Change, StorageHistory
from forge_analysis.diagnosis.story import action_of, is_the_suite
from forge_analysis.replay.cheats import ROLLBACKS, cheatcode_of
from forge_analysis.replay.recording import Recorder
from forge_analysis.replay.values import CallContext
from forge_test_mcp import Code, TestId, ToolError, grouped, join_first_few, lineage


def check_declared(variable: str, test: TestId, recorder: Recorder) -> None:
    recorder.prepare_layouts([test])
    layouts = [each for file in recorder.layouts.by_file.values() for each in file.values()]
    declared = {v["label"] for each in layouts for v in (*each.variables, *each.transient)}
    first_two = re.split(r"[.\[]", variable)[:2]
    if declared.isdisjoint(first_two):
        nearest = get_close_matches(first_two[-1], declared, n=5, cutoff=0.5)
        hint = f"The nearest names: {', '.join(nearest)}. " if nearest else ""
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"variable: no contract that this test imports has `{variable}` in its storage.",
            f"{hint}Write a struct's member as `variable.member`. For a local variable or a "
            "constant, give `at` with a line that uses it.",
        )


def spellings_of(change: Change, history: StorageHistory) -> set[str]:
    """Its name and those of all that it is in, with and without keys, and its contract's names."""
    names, tree = history.names, history.replay.artifacts.tree
    owners = {names.account(change.account)}
    for program in names.programs_on(change.account):
        by_name = tree.contracts_by_name(names.artifacts.contracts[program.path][0])
        owners |= {b.name for c in by_name.get(program.name, ()) for b in lineage(c, by_name)}
    path = change.variable.path
    without_keys = [part for part in path if part[0] != "["]
    wholes = {"".join(each[: n + 1]) for each in (path, without_keys) for n in range(len(each))}
    prefixes = ("", *(f"{owner}." for owner in owners))
    return {prefix + name for prefix in prefixes for name in wholes}


def nothing_wrote(variable: str, history: StorageHistory) -> str:
    """Its contract or its key may go by another name."""
    words = re.split(r"[.\[]", variable)[:2]
    changes = (each for each in history.all_changes if each.variable.path[0] in words)
    names = list(dict.fromkeys(history.name_of(c.account, c.variable, None) for c in changes))
    others = f" There are writes to {join_first_few(names)}." if names else ""
    return f"Nothing wrote `{variable}`.{others}"


def is_reverted(context: CallContext, history: StorageHistory) -> bool:
    """By a call that the test made. That a failed test undoes all its writes goes unsaid."""
    calls = (each for each in context.and_callers() if not is_the_suite(each, history.replay))
    return history.is_reverted(context) or any(not each.call.ok for each in calls)


def rollbacks_after(time: int, history: StorageHistory) -> Iterator[tuple[int, str]]:
    for context in history.replay.machine.contexts:
        cheatcode = cheatcode_of(context.call)
        if cheatcode.name in ROLLBACKS and context.began > time:
            yield context.began, f"vm.{cheatcode.name}({cheatcode.word(0)})"


def writes_to(variable: str, history: StorageHistory) -> list[str]:
    """A struct, an array or a mapping stands for all that is in it."""
    alike = grouped(history.all_changes, lambda each: (each.account, each.variable.name))
    found = (each for each in alike if variable in spellings_of(each[0], history))
    changes = sorted(chain(*found), key=lambda each: each.first.time)
    accounts = {each.account for each in changes}
    home, names = accounts.pop() if len(accounts) == 1 else None, history.names
    entries = list(rollbacks_after(changes[0].first.time, history)) if changes else []
    for change in changes:
        action = action_of(change.context, history.replay)
        parts = [
            "(set-up)" if change.last.time < history.replay.machine.began else "",
            history.text_of(change, names.exact, home),
            change.place,
            f"in {names.call_of(action, names.brief)}" if action else "",
            "(reverted)" if is_reverted(change.context, history) else "",
        ]
        entries.append((change.first.time, " ".join(filter(None, parts))))
    return [text for _, text in sorted(entries, key=lambda entry: entry[0])]
