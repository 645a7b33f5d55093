"""Tells the commits that were made in a clone from those that a pull or a checkout brought."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from forge_analysis.git import Repository, git

# How git's reflog words a move of HEAD to somebody else's commits, and a commit made here.
FOREIGN_MOVE = re.compile(r"checkout|clone|pull.*: Fast-forward$|(rebase|pull).*?\((start|abort)\)")
MAKES_A_COMMIT = re.compile(
    r"commit|cherry-pick|revert|am\b|(rebase|pull)[^:]*\((?!start|finish|abort)|.*: Merge made by"
)


class HeadMove(NamedTuple):
    """An entry of git's reflog."""

    came_from: str
    went_to: str
    how: str

    @property
    def is_foreign(self) -> bool:
        return bool(FOREIGN_MOVE.match(self.how))


class OwnWork:
    """What was done in this clone since a commit, as against what others' commits brought."""

    def __init__(
        self, repository: Repository, since: str, reflog_length: int, left_behind: Sequence[str]
    ) -> None:
        """HEAD was at `since` when its reflog had this length. git may have pruned it since."""
        self.repository = repository
        log = [line.partition(" ")[::2] for line in self.lines("reflog", "--format=%H %gs")]
        commits, self.reflog_length = [commit for commit, _ in log], len(log)
        count = len(log) - reflog_length
        if count < 0 or commits[count : count + 1] != [since]:
            count = commits.index(since) if since in commits else len(log)
        moves = [HeadMove(was, now, how) for (now, how), (was, _) in pairwise(log)]
        self.moves = moves[:count][::-1]  # the oldest first
        if not log and since:  # git keeps no reflog here
            self.moves = [HeadMove(since, "HEAD", "")]
        self.waiting = list(left_behind)
        if left_behind and self.moves:
            visited = {move.went_to for move in self.moves}
            in_sight = self.lines("rev-list", "--ignore-missing", *visited, "--not", since)
            found = [commit for commit in left_behind if commit in in_sight]
            self.moves[:0] = [HeadMove(f"{commit}^", commit, "commit") for commit in found]

    def left_behind(self) -> list[str]:
        """The commits made here that a checkout took out of sight before they were checked."""
        made = [move.went_to for move in self.moves if MAKES_A_COMMIT.match(move.how)]
        if not (commits := list(dict.fromkeys([*self.waiting, *made]))):
            return []
        elsewhere = self.lines("rev-list", "--branches", "--not", "HEAD")
        return [commit for commit in commits if commit in elsewhere]

    def lines(self, *words: str) -> list[str]:
        return git(self.repository, *words).stdout.splitlines()

    def base(self) -> str:
        """The commit to compare with. Where no commit has just the others' work, an earlier one."""
        own = [m for m in self.moves if m.came_from != m.went_to and not m.is_foreign]
        if not own:
            return "HEAD"
        start = own[0].came_from
        made_here = {move.went_to for move in own if MAKES_A_COMMIT.match(move.how)}
        arrivals = {move.went_to for move in self.moves if move.is_foreign}
        local = self.lines("rev-list", "HEAD", "--not", start, "--remotes", *arrivals)
        # `<` is only in `start`, `>` only in HEAD, and `=` in both, as after a rebase.
        marks = ("--left-right", "--cherry-mark", "--parents", "--topo-order", "--reverse")
        built_on_own: set[str] = set()
        foundations: set[str] = set()
        lost_a_commit, out_of_sight = False, set(made_here)
        for line in self.lines("rev-list", *marks, f"{start}...HEAD"):
            commit, *parents = line[1:].split()
            lost_a_commit |= line[0] == "<"
            out_of_sight.discard(commit)
            is_own = line[0] == ">" and (commit in made_here or commit in local)
            if is_own or not built_on_own.isdisjoint(parents):
                built_on_own.add(commit)
                foundations.update(each for each in parents if each not in built_on_own)
        if not built_on_own:  # it was left on another branch, undone, or pulled back squashed
            is_elsewhere = self.moves[-1].how.startswith("checkout")
            return start if (out_of_sight or lost_a_commit) and not is_elsewhere else "HEAD"
        newest = self.lines("merge-base", "--independent", *foundations) if foundations else []
        return newest[0] if len(newest) == 1 and not lost_a_commit else start
