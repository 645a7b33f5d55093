"""The few lines of a trace that explain a failure which already has its place and its story."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from forge_test_mcp import Trace, TraceLine

ASSERTION = re.compile(r"emit log\w*\(|VM::(assert|store\(VM\b)")
SHAPES_THE_NEXT_CALL = re.compile(r"VM::(expect|prank|broadcast)")
LASTS = re.compile(r"VM::(start|stop)(Prank|Broadcast)")
FORWARDS = re.compile(r"[^(]*::fallback\b")


def children_of(lines: Sequence[TraceLine], parent: int) -> list[int]:
    depth = lines[parent].depth
    end = next((n for n in range(parent + 1, len(lines)) if lines[n].depth <= depth), len(lines))
    return [n for n in range(parent + 1, end) if lines[n].depth == depth + 1]


def is_a_call(line: TraceLine) -> bool:
    return not line.text.startswith(("emit ", "VM::", "console::", "←"))


def cheatcodes_for(lines: Sequence[TraceLine], earlier: Sequence[int]) -> list[int]:
    """Among a call's earlier siblings: a lasting prank, and what came since the call before."""
    since = max((n for n in earlier if is_a_call(lines[n])), default=-1)
    lasting = [n for n in earlier if LASTS.match(lines[n].text)][-1:]
    shaping = [n for n in earlier if n > since and SHAPES_THE_NEXT_CALL.match(lines[n].text)]
    return [n for n in lasting if "::start" in lines[n].text] + shaping


def last_inner_calls(lines: Sequence[TraceLine], caller: int) -> list[int]:
    """Its last call; and if that failed, the last call of that, and so on."""
    found: list[int] = []
    while calls := [n for n in children_of(lines, caller) if is_a_call(lines[n])]:
        if found and not ("← caught" in lines[calls[-1]].text or is_a_proxy(lines, caller)):
            break
        found.append(caller := calls[-1])
    return found


def is_a_proxy(lines: Sequence[TraceLine], index: int) -> bool:
    callees = (lines[n].text for n in children_of(lines, index))
    return bool(FORWARDS.match(lines[index].text)) and any("[delegatecall]" in t for t in callees)


def short_trace(trace: Trace) -> list[TraceLine]:
    """The way to the revert, the cheatcodes that shaped it, and the last call before it.

    It is empty if the test's own assertion failed: the story has all that then.
    """
    lines = trace.lines
    path = [n for n, line in enumerate(lines) if not line.distance]
    calls = [n for n in path if is_a_call(lines[n])]
    if not calls or any(ASSERTION.match(lines[n].text) for n in path):
        return []
    inner = last_inner_calls(lines, calls[-1])
    kept = {*path, *inner}
    for caller, callee in zip(calls, [*calls[1:], *inner[:1]], strict=False):
        kept.update(cheatcodes_for(lines, [n for n in children_of(lines, caller) if n < callee]))
    shown = []
    proxies: list[int] = []  # the depths of those that were left out around a line
    for n in sorted(kept):
        proxies = [depth for depth in proxies if depth < lines[n].depth]
        if is_a_proxy(lines, n) and not kept.isdisjoint(children_of(lines, n)):
            proxies.append(lines[n].depth)
        else:
            shown.append(replace(lines[n], depth=lines[n].depth - len(proxies)))
    return shown if len(shown) > 1 else []
