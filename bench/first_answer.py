"""the first answer on held-out bugs in whole applications (a first run takes most of an hour)"""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench import application_bugs, oracle
from bench.application_bugs import Bug
from bench.measure import WORK, Figure, expect, forge, forget_failures, peak_megabytes, seconds
from devtools import projects, toolchain
from devtools.client import Json, Session, server_command


@dataclass(frozen=True)
class Outcome:
    bug: Bug
    reply: Json
    size: int
    time_ratio: float
    forge_starts: int
    megabytes: float
    at_is_right: bool | None  # None without an `at`, or where the oracle can't judge

    @property
    def hits(self) -> list[bool]:
        return [self.bug.is_at(each["at"]) for each in self.reply.get("suspects", ())]

    @property
    def code_shows_it(self) -> bool:
        return any(
            self.bug.is_at(f"{listing['at'].rpartition(':')[0]}:{line.split()[0]}")
            for listing in self.reply.get("code", ())
            for line in listing["lines"]
        )


def try_bug(bug: Bug) -> Outcome:
    """Its reply stays beside its project, for a closer look."""
    starts, counting = WORK / "starts", WORK / "counting-forge"
    script = f'[ "$1" = test ] && echo >> "{starts}"\nexec "{toolchain.forge()}" "$@"'
    projects.write(counting, f"#!/bin/sh\n{script}\n")
    counting.chmod(0o755)
    projects.write(starts, "")
    forget_failures(bug.root)
    plain = seconds(lambda: forge(bug.root, "test"))
    forget_failures(bug.root)
    texts: list[str] = []
    with Session(server_command(bug.root, f"--forge={counting}")) as session:
        ours = seconds(lambda: texts.append(session.text(session.start("run_tests"))))
        peak = peak_megabytes(session.process.pid)
    projects.write(bug.root.with_name(f"{bug.root.name}.reply"), texts[0])
    reply = json.loads(texts[0])
    expect(reply.get("status") == "failed", (bug, reply))
    first, is_right = reply["failures"][0], None
    if "at" in first and (
        truth := oracle.failing_statement(bug.root, first["file"], first["test"])
    ):
        is_right = truth.holds(first["at"])
    reruns = len(projects.read(starts)) - 1
    return Outcome(bug, reply, len(texts[0].encode()), ours / plain, reruns, peak, is_right)


def share(name: str, hits: Sequence[bool], **target: float) -> Figure:
    detail = f"{hits.count(True)} of {len(hits)}"
    percent = 100 * hits.count(True) / len(hits)
    return Figure(f"{name}, %", percent, target.get("at_most"), target.get("at_least"), detail)


def figures(name: str, outcomes: Sequence[Outcome]) -> Iterator[Figure]:
    yield share(f"{name}: the first suspect", [any(o.hits[:1]) for o in outcomes])
    yield share("  among the suspects", [any(o.hits) for o in outcomes])
    yield share("  `code` shows it", [o.code_shows_it for o in outcomes])
    judged = [o for o in outcomes if o.at_is_right is not None]
    yield share("  `at` is wrong", [not o.at_is_right for o in judged], at_most=2)
    yield Figure("  median bytes", statistics.median(o.size for o in outcomes), 4096)
    yield Figure("  median reruns of forge", statistics.median(o.forge_starts for o in outcomes), 2)
    ratio = statistics.median(o.time_ratio for o in outcomes)
    yield Figure("  median time, times forge test", ratio, 2)
    yield Figure("  the server's highest peak, MB", max(o.megabytes for o in outcomes), 300)


def measure() -> Iterator[Figure]:
    outcomes = list(map(try_bug, application_bugs.corpus("held-out")))
    yield from figures("all", outcomes)
    for subject in application_bugs.SUBJECTS:
        yield from figures(subject.name, [o for o in outcomes if o.bug.subject == subject.name])
    yield share("bugs that are deletions", [o.bug.is_deletion for o in outcomes], at_least=25)
