"""the first answer on bugs in libraries, beside forge's own (a first run takes half an hour)"""

import json
import os
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench import bugs, oracle
from bench.measure import Figure, expect, forge, forget_failures, git
from devtools.client import Session, server_command

PEERS = ("-vvv", "-vvvvv")


@dataclass
class Outcome:
    bug: bugs.Bug
    hits: Counter[str] = field(default_factory=Counter)
    sizes: dict[str, int] = field(default_factory=dict)


def first_answer(session: Session, bug: bugs.Bug, head: str) -> str:
    git(bug.root, "reset", "--mixed", head)  # the files stay as they are
    forget_failures(bug.root)
    return session.text(session.start("run_tests"))


def score(bug: bugs.Bug) -> Outcome:
    outcome, line = Outcome(bug), f"{bug.edit.file}:{bug.edit.line}"
    with Session(server_command(bug.root)) as session:
        uncommitted = json.loads(first_answer(session, bug, "before"))
        text = first_answer(session, bug, "after")
    committed = json.loads(text)
    expect(committed.get("status") == "failed", (bug, committed))
    first = committed["failures"][0]
    truth = oracle.failing_statement(bug.root, first["file"], first["test"])
    named = [each.get("at") for each in (*committed["failures"], *committed.get("suspects", ()))]
    outcome.sizes["ours"] = len(text.encode())
    outcome.hits["committed"] = line in named
    outcome.hits["uncommitted"] = (
        line in [each["at"] for each in uncommitted.get("suspects", ())][:1]
    )
    outcome.hits["first"] = line in [each["at"] for each in committed.get("suspects", ())][:1]
    if truth:
        outcome.hits[
            "absent" if "at" not in first else "right" if truth.holds(first["at"]) else "wrong"
        ] = 1
    for peer in PEERS:
        printed = forge(bug.root, "test", peer).stdout.decode()
        outcome.sizes[peer] = len(printed.encode())
        places = re.findall(r"([\w./-]+\.sol:\d+):\d+", printed)
        outcome.hits[f"{peer} statement"] = bool(truth and any(map(truth.holds, places)))
        outcome.hits[f"{peer} bug"] = line in places
    return outcome


def share(name: str, outcomes: Sequence[Outcome], key: str, **target: float) -> Figure:
    count = sum(each.hits[key] for each in outcomes)
    detail = f"{count} of {len(outcomes)}"
    return Figure(
        f"{name}, %",
        100 * count / len(outcomes),
        target.get("at_most"),
        target.get("at_least"),
        detail,
    )


def measure() -> Iterator[Figure]:
    held_out = bugs.corpus(held_out=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(score, held_out))
    judged = [each for each in outcomes if each.hits.keys() & {"right", "wrong", "absent"}]
    for subject, how, least in (("solmate", "without", 95), ("v4", "with", 85)):
        some = [each for each in judged if each.bug.subject == subject]
        yield share(f"`at` is the failing statement, {how} via_ir", some, "right", at_least=least)
    yield share("`at` is wrong", judged, "wrong", at_most=2)
    yield Figure("failures that the oracle can't judge", len(outcomes) - len(judged))
    yield share("committed: the bug is in `at` or `suspects`", outcomes, "committed")
    yield share("committed: it is the first suspect", outcomes, "first")
    yield share("uncommitted: it is the first suspect", outcomes, "uncommitted", at_least=95)
    for name in ("ours", *PEERS):
        if name != "ours":
            yield share(f"{name} names the failing statement", judged, f"{name} statement")
            yield share(f"{name} names the bug's line", outcomes, f"{name} bug")
        median = statistics.median(each.sizes[name] for each in outcomes)
        yield Figure(f"{name}: median bytes", median, 4096 if name == "ours" else None)
