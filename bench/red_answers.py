"""the answer on model-written bugs that turn the ordinary application red"""

import json
import re
import shutil
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.measure import WORK, Figure, expect, forge, forget_failures, git, peak_megabytes, seconds
from devtools import projects
from devtools.client import Json, Session, server_command
from forge_analysis.solidity.outline import Outline

HOME = WORK / "red-answers"
HERE = Path(__file__).parent


def read_edits(name: str, table: str) -> list[Json]:
    return list(tomllib.loads(projects.read(HERE / "edits" / f"{name}.toml"))[table])


def apply(root: Path, edit: Json) -> bool:
    """Whether its old text was there."""
    text = projects.read(root / edit["file"])
    projects.write(root / edit["file"], text.replace(edit["old"], edit["new"], 1))
    return edit["old"] in text


def commit(root: Path) -> None:
    for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=all"]):
        git(root, *words)


def planted(bug: Json, variant: str, harmless: Sequence[Json] = ()) -> Path:
    """With `harmless` edits, neither they nor the bug are committed. It stays for later runs."""
    root = HOME / variant / str(bug["name"])
    if not (root / "out").exists():
        shutil.rmtree(root, ignore_errors=True)
        projects.link_openzeppelin(shutil.copytree(HERE / "application", root))
        projects.write(root / ".gitignore", "out\ncache\nlib\n")
        if harmless:
            commit(root)
        expect(apply(root, bug), bug)
        for edit in harmless:
            apply(root, edit)
        if not harmless:
            commit(root)
        expect(forge(root, "build").returncode == 0, bug)
    forget_failures(root)
    return root


@dataclass(frozen=True)
class Outcome:
    bug: Json
    root: Path
    text: str
    seconds: float
    forges_seconds: float

    @property
    def reply(self) -> Json:
        return dict(json.loads(self.text))

    def is_in_its_function(self, place: str) -> bool:
        file, _, line = place.rpartition(":")
        if file != self.bug["file"]:
            return False
        outline = Outline(file, projects.read(self.root / file))
        spans = (each.span for each in outline.members if each.name == self.bug["function"])
        return any(outline.line_of(a) <= int(line) <= outline.line_of(b) for a, b in spans)

    def has_it_in(self, field: str, most: int | None = None) -> bool:
        return any(self.is_in_its_function(e["at"]) for e in self.reply.get(field, [])[:most])

    @property
    def names_it(self) -> bool:
        """Source lines and test names don't count, since they name many things by chance."""
        parts = [
            failure.get(field, "")
            for failure in self.reply["failures"]
            for field in ("story", "state", "backtrace", "cause")
        ]
        is_named = re.search(rf"[ .(]{self.bug['function']}[,(\]')]", str(parts))
        return bool(is_named) or self.has_it_in("suspects") or self.has_it_in("code")


def answer(bug: Json, root: Path, session: Session) -> Outcome:
    """Its reply stays beside its project, for a closer look."""
    texts: list[str] = []
    ours = seconds(lambda: texts.append(session.text(session.start("run_tests"))))
    forget_failures(root)
    plain = seconds(lambda: forge(root, "test"))
    projects.write(root.with_name(f"{root.name}.reply"), texts[0])
    expect(json.loads(texts[0]).get("status") == "failed", (bug, texts[0]))
    return Outcome(bug, root, texts[0], ours, plain)


def outcomes(
    bugs: Sequence[Json], variant: str, harmless: Sequence[Json] = ()
) -> Iterator[tuple[Outcome, float]]:
    """Each with the server's peak memory."""
    for bug in bugs:
        root = planted(bug, variant, harmless)
        with Session(server_command(root)) as session:
            yield answer(bug, root, session), peak_megabytes(session.process.pid)


def count(name: str, hits: Sequence[bool], at_least: float | None = None) -> Figure:
    return Figure(name, hits.count(True), at_least=at_least, detail=f"of {len(hits)}")


def accuracy(name: str) -> Iterator[Figure]:
    bugs = read_edits(name, "bug")
    committed, peaks = zip(*outcomes(bugs, name), strict=True)
    yield count("committed: the faulty function is named", [o.names_it for o in committed], 27)
    yield count("  a suspect is in it", [o.has_it_in("suspects") for o in committed])
    yield count("  the first suspect is in it", [o.has_it_in("suspects", 1) for o in committed])
    yield count("  `code` shows it", [o.has_it_in("code") for o in committed])
    yield Figure("  median bytes", statistics.median(len(o.text.encode()) for o in committed), 4096)
    yield Figure("  the server's highest peak, MB", max(peaks), 300)
    harmless = read_edits("harmless", "edit")
    among = [o.has_it_in("suspects", 1) for o, _ in outcomes(bugs, f"{name}-uncommitted", harmless)]
    yield count("uncommitted: the first suspect is in it", among, 0.95 * len(bugs))


def times(name: str) -> Iterator[Figure]:
    """As an agent works: one server, and one edit after another. forge has a copy of its own."""
    unchanged = {"file": "foundry.toml", "old": "", "new": ""}
    root, twin = (planted(unchanged | {"name": each}, "timed") for each in ("ours", "forge"))
    after_an_edit, compiled = [], []
    with Session(server_command(root)) as session:
        for bug in read_edits(name, "bug"):
            for each in (root, twin):
                git(each, "checkout", ".")
                apply(each, bug)
            ours = seconds(lambda: session.call("run_tests"))
            after_an_edit.append((ours, seconds(lambda: forge(twin, "test"))))
            forget_failures(root)
            compiled.append(answer(bug, root, session))
    pairs = [(each.seconds, each.forges_seconds) for each in compiled]
    for label, taken in (("after an edit", after_an_edit), ("already compiled", pairs)):
        ours, plain = (statistics.median(each) for each in zip(*taken, strict=True))
        ratio = statistics.median(mine / theirs for mine, theirs in taken)
        yield Figure(f"{label}: times forge test", ratio, 2, detail=f"{ours:.2f} s / {plain:.2f} s")


def measure() -> Iterator[Figure]:
    yield from accuracy("red")
    yield from times("red")
