"""The results that there are before a run of the tests has ended, or after its timeout."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from types import MappingProxyType
from typing import Any

from forge_analysis.filters import short_filters
from forge_analysis.input_files import WRITES_OUTSIDE
from forge_analysis.long_runs.jobs import LongJob
from forge_analysis.long_runs.side_job import SideJob
from forge_test_mcp import (
    FRAMEWORK,
    ONE_INPUT,
    POLL_SECONDS,
    Cancelled,
    Code,
    PartialRun,
    ProcessOutput,
    Report,
    Runner,
    Status,
    TestId,
    TestResult,
    ToolError,
    compiled_tests,
    filter_flags,
    filters_for,
    filters_for_suites,
    grouped,
    our_bugs_as_warnings,
    parse_report,
    skip_scripts,
)


class SuiteProgress:
    """Which suites forge has begun and finished, from its own log.

    `--json` prints nothing until the end, and a test can imitate the text output. But with this
    RUST_LOG, forge logs each suite by name, on stdout before 1.7 and on stderr since.
    """

    VARIABLES = MappingProxyType({"RUST_LOG": "off,forge::multi_runner=trace"})
    LINE = re.compile(
        rb"^\d{4}-\S+ +(?:TRACE|DEBUG) (?:.*suite\{name=(.+)\}: )?forge::multi_runner: (.*)\n",
        re.MULTILINE,
    )

    def __init__(self, on_change: Callable[[], object]) -> None:
        self.on_change = on_change
        self.total: int | None = None  # until the build is done
        self.begun: dict[str, float] = {}  # when
        self.finished: dict[str, float] = {}  # after how many seconds

    def take_lines(self, chunk: bytes) -> bytes:
        """Read the log's lines in some output, and return the rest."""
        return self.LINE.sub(self.read_line, chunk) if b"::multi_runner: " in chunk else chunk

    def read_line(self, line: re.Match[bytes]) -> bytes:
        suite = (line[1] or b"").decode(errors="replace").replace("\\", "/")
        if found := re.match(rb"Found (\d+) test contracts", line[2]):
            self.total = int(found[1])
        elif line[2].startswith(b"start executing"):
            self.begun[suite] = time.monotonic()
            self.finished.pop(suite, None)  # it runs once for each network
        elif line[2].startswith(b"executed all") and suite in self.begun:
            self.finished[suite] = time.monotonic() - self.begun[suite]
        self.on_change()
        return b""


RECOVERY_SECONDS = 20  # after a timeout, for the results of the suites that had finished
STUCK_SECONDS = 1.5  # a test that takes longer by itself, on one input, is what hangs
SEARCH_ROUNDS, SEARCH_WAYS = 4, 4  # enough to single out one test among 256


class PartialResults:
    """Keeps `job.partial` up to date while forge runs the tests, and after a timeout.

    forge says which suites have finished, but not how. So those run again, briefly: that is quick,
    it repeats each failure, and the results are JSON, which a test can't forge. A run that nobody
    asks about, and that doesn't time out, runs nothing twice.
    """

    def __init__(self, runner: Runner, filters: Mapping[str, str]) -> None:
        self.runner, self.filters, self.job = runner, filters, runner.project.job
        self.suites = SuiteProgress(self.report_progress)
        self.results: dict[str, list[TestResult]] = {}  # by suite
        self.run_ended = threading.Event()
        self.beside = SideJob(self.job, math.inf)
        self.watcher = threading.Thread(target=self.watch, daemon=True)

    def __enter__(self) -> SuiteProgress:
        self.watcher.start()
        return self.suites

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.run_ended.set()
        self.beside.end_within(0)
        self.watcher.join()
        timed_out = isinstance(error, ToolError) and error.problem.code is Code.TIMEOUT
        if timed_out and self.suites.total:
            self.job.stage = "collecting the results that there are"
            recovery = SideJob(self.job, RECOVERY_SECONDS)
            by_time = sorted(self.suites.finished, key=self.suites.finished.__getitem__)
            self.collect([each for each in by_time if self.suites.finished[each] < 1], recovery)
            self.collect(by_time, recovery)
            stuck = self.stuck_tests()
            if stuck:  # the other suites may only have been waiting for its thread
                innocent = {test.suite for test in self.selected_tests} - {t.suite for t in stuck}
                self.collect(sorted(innocent), SideJob(self.job, RECOVERY_SECONDS / 4), {})
            self.publish(stuck)

    def report_progress(self) -> None:
        if (total := self.suites.total) is not None:
            self.job.stage = f"running tests ({len(self.suites.finished)} of {total} suites done)"

    def watch(self) -> None:
        """For a request that won't wait to the end. This takes a tenth of the time at most."""
        if not isinstance(self.job, LongJob):
            return
        pause = POLL_SECONDS
        with suppress(Cancelled), our_bugs_as_warnings(self.runner):
            while not self.run_ended.wait(pause):
                if (began := time.monotonic()) >= self.job.partial_wanted_at:
                    self.collect(
                        filter(self.is_safe_beside_the_run, [*self.suites.finished]), self.beside
                    )
                    pause = max(POLL_SECONDS, 10 * (time.monotonic() - began))

    def is_safe_beside_the_run(self, suite: str) -> bool:
        """One that writes files or runs programs could disturb a test that is still running."""
        tree = self.runner.tree
        return suite in self.results or not any(
            WRITES_OUTSIDE.search(tree.files[file].text)
            for file in tree.reach(suite.rpartition(":")[0])
            if file in tree.files and not FRAMEWORK.search(file)
        )

    def run_aside(
        self, filters: Mapping[str, str], variables: Mapping[str, str], **options: Any
    ) -> Report:
        """Run tests again, on the copy of the build."""
        words = [*filter_flags(short_filters(filters)), *skip_scripts(self.runner.project)]
        output = self.runner.forge_test(
            2,
            "--json",
            *words,
            variables={**self.runner.build_copy.variables, **variables},
            **options,
        )
        return parse_report(output, self.runner.project.root)

    def collect(
        self, suites: Iterable[str], side_job: SideJob, variables: Mapping[str, str] = ONE_INPUT
    ) -> None:
        if not (wanted := [suite for suite in suites if suite not in self.results]):
            return
        with suppress(ToolError):  # then these count as unfinished
            filters = {**self.filters, **filters_for_suites(wanted)}
            tests = self.run_aside(filters, variables, side_job=side_job).tests
            self.results |= {suite: [t for t in tests if t.id.suite == suite] for suite in wanted}
            self.publish()

    @cached_property
    def selected_tests(self) -> list[TestId]:
        tests = compiled_tests(self.runner.project)
        return [test for test in tests if self.runner.may_select(test, self.filters)]

    def publish(self, stuck: Sequence[TestId] = ()) -> None:
        report = Report([test for tests in self.results.values() for test in tests], ())
        running = [suite for suite in [*self.suites.begun] if suite not in self.suites.finished]
        suites = dict.fromkeys([*running, *(test.suite for test in self.selected_tests)])
        self.job.partial = PartialRun(
            report.summary,
            report.having(Status.FAILED),
            unfinished=[suite for suite in suites if suite not in self.results],
            stuck=[str(test) for test in stuck],
        )

    def stuck_tests(self) -> list[TestId]:
        """Run the unfinished suites in ever smaller parts, and keep the parts that hang."""
        from concurrent.futures import ThreadPoolExecutor

        running = self.suites.begun.keys() - self.suites.finished.keys()
        parts = grouped((t for t in self.selected_tests if t.suite in running), lambda t: t.suite)
        stuck: list[TestId] = []
        for _ in range(SEARCH_ROUNDS):
            if len(parts) > SEARCH_WAYS:  # so many hang that the suites' names say as much
                break
            parts = [p[i::SEARCH_WAYS] for p in parts for i in range(min(SEARCH_WAYS, len(p)))]
            self.runner.build_copy  # noqa: B018 (made once, before the threads need it)
            with ThreadPoolExecutor(2 * SEARCH_WAYS) as pool:
                parts = list(compress(parts, pool.map(self.hangs, parts)))
            stuck = [part[0] for part in parts if len(part) == 1]
            if len(stuck) == len(parts):
                break
        return stuck

    def hangs(self, tests: Sequence[TestId]) -> bool:
        side_job = SideJob(self.job, RECOVERY_SECONDS)

        def start_the_clock() -> None:
            if suites.begun:
                side_job.end_within(STUCK_SECONDS)

        suites = SuiteProgress(start_the_clock)
        variables = {**ONE_INPUT, **suites.VARIABLES}
        try:
            self.run_aside(filters_for(tests), variables, side_job=side_job, sift=suites.take_lines)
        except ToolError as error:
            return error.problem.code is Code.TIMEOUT and not suites.finished
        return False


class WatchedRunner(Runner):
    """Reports forge's progress, and keeps the results that there are if the run doesn't end."""

    def run(self, *args: str, more_filters: Mapping[str, str] | None = None) -> Report:
        try:
            return super().run(*args, more_filters=more_filters)
        except ToolError as error:
            from forge_analysis.solidity.compile_errors import with_files

            raise with_files(error, self.project) from None

    def run_once(
        self, filters: Mapping[str, str], args: Sequence[str], variables: Mapping[str, str]
    ) -> ProcessOutput:
        words = ("--json", *filter_flags(filters), *args)
        with PartialResults(self, filters) as suites:
            variables = {**variables, **suites.VARIABLES}
            return self.forge_test(2, *words, variables=variables, sift=suites.take_lines)
