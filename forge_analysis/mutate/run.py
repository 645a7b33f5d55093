"""One call of `mutate`, from the choice of lines to each mutant's outcome."""

import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from forge_analysis.changes import Base
from forge_analysis.copies import CopyError
from forge_analysis.filters import short_filters
from forge_analysis.mutate.answer import Answer, not_run, summary_of, surviving_lines
from forge_analysis.mutate.comparing import Comparer
from forge_analysis.mutate.compiling import Compiler
from forge_analysis.mutate.contracts import files_that_use
from forge_analysis.mutate.effect import check_that_edits_run, check_the_build
from forge_analysis.mutate.layout import ResolvedTree
from forge_analysis.mutate.limits import check_lines, within_limits
from forge_analysis.mutate.mutants import OUT_OF_TIME, Fate, Mutant, Outcome, Undo
from forge_analysis.mutate.operators import mutants_in
from forge_analysis.mutate.reach import Reach, files_run_by, ids_of
from forge_analysis.mutate.report import check_report_path, write_report
from forge_analysis.mutate.results import Results, asks_the_world, basis_of
from forge_analysis.mutate.scope import Scope, lines_changed_since, named_lines
from forge_analysis.mutate.trial import Trial
from forge_analysis.mutate.undos import (
    earlier_trees,
    place_of,
    resulting_code,
    undos_in,
    without_repeats,
)
from forge_analysis.mutate.witnesses import Witnesses
from forge_analysis.mutate.workers import BRIEFLY, Pool, Worker
from forge_analysis.mutate.workspace import Original, Workspace, private_home
from forge_analysis.run_tests import DiagnosedRun, diagnosed_verdict
from forge_analysis.solidity.known_layouts import KnownLayouts
from forge_analysis.solidity.syntax import syntax_trees
from forge_test_mcp import (
    CAVEATS,
    TEST_FUNCTION,
    Caveat,
    Job,
    Json,
    Project,
    Report,
    Runner,
    Status,
    TestId,
    TestKind,
    ToolError,
    compiled_tests,
    filters_for,
    filters_in,
    glob_escape,
    glob_of,
    join_first_few,
    require_a_verdict,
    skip_scripts,
)

SEED = "0x1"  # unless the project has one. A result can be kept only if it can be repeated
SHARDS_FOR_EACH_CORE = 3  # suites differ in length
MOST_COMPARISONS = 16  # more edits than an answer of the usual size has room for
TESTS_ARE_RED = Outcome(Fate.NOT_RUN, reason="tests fail without any mutant")


class MutationRun:
    def __init__(self, job: Job, args: Json) -> None:
        self.job, self.args = job, args
        self.project = project = Project(job, args["profile"])
        self.tree = ResolvedTree(project.root, project.config)
        self.seed = project.config["fuzz"].get("seed") or SEED
        self.filters = filters_in(args, project.root)
        self.runner = Runner(project, self.filters, args["fuzz_runs"], self.seed)  # turns FFI off
        self.outcomes: dict[Mutant, Outcome] = {}
        self.left_out: list[TestId] = []
        self.sources_left_out: dict[str, str] = {}
        self.red_run: DiagnosedRun | None = None
        self.base = ""
        self.notes: list[str] = []

    def choose_mutants(self) -> list[Mutant]:
        self.job.stage = "choosing the mutants"
        project, path = self.project, self.args["path"]
        if path:
            scope = named_lines(project, self.tree, path)
        else:
            scope = lines_changed_since(project, self.tree, self.args["base"])
        check_lines(scope.lines)
        mutants = within_limits(self.mutants_of(scope))
        mutants.sort(key=lambda mutant: (mutant.file, mutant.node.span.start))
        mutated = {mutant.file for mutant in mutants}
        scope.deletions = [at for at in scope.deletions if at.rpartition(":")[0] not in mutated]
        self.base = scope.base
        self.sources_left_out = scope.left_out | {
            place.rpartition(":")[0]: "its change only deletes declarations"
            for place in scope.deletions
        }
        self.notes += self.notes_on(scope, mutants)
        return mutants

    def mutants_of(self, scope: Scope) -> Iterator[Mutant]:
        files = dict.fromkeys([*scope.lines, *scope.earlier])
        with ThreadPoolExecutor(1) as beside:
            earlier = beside.submit(earlier_trees, self.project, scope, list(scope.earlier))
            trees = syntax_trees(self.project, self.tree, files) if files else {}
        undos = undos_in(scope, earlier.result(), trees)
        yield from undos
        undone = set(map(resulting_code, undos))
        sites = {site for site, _ in undone}
        for file, lines in scope.lines.items():
            for mutant in mutants_in(trees[file], lines):
                self.job.check()
                if mutant.operator == "constant":
                    self.keep_secret(mutant)
                if not (place_of(mutant) in sites and resulting_code(mutant) in undone):
                    yield mutant

    def keep_secret(self, mutant: Mutant) -> None:
        """The number next to a secret one gives that away."""
        secrets = self.job.secrets
        if found := re.search(r"\[redacted:(.*?)\]", secrets.redact(mutant.node.text)):
            secrets.add(found[1], mutant.replacement)

    def notes_on(self, scope: Scope, mutants: Sequence[Mutant]) -> Iterator[str]:
        barren = sorted(scope.lines.keys() - {mutant.file for mutant in mutants})
        if scope.exempt:
            yield f"Exempt by a comment: {join_first_few(scope.exempt)}."
        if mutants and self.filters:
            yield "Only the tests that match the filters were tried."
        if barren and mutants:
            yield f"The lines of {join_first_few(barren)} hold nothing to mutate."
        elif barren:
            yield "These lines hold nothing to mutate, so nothing was checked."
        if scope.deletions:
            yield (
                f"The change only deletes declarations, near {join_first_few(scope.deletions)}, so "
                "nothing was checked there. Give a path to mutate what is left."
            )
        elif not (mutants or scope.lines or scope.exempt or scope.left_out):
            yield (
                f"No source line has changed since {scope.base[:10]}, apart from "
                "comments, formatting and names, so nothing was checked. Give an earlier base, or "
                "a path."
            )

    def skips(self) -> list[str]:
        """Flags with which forge compiles no script, and no test file that is filtered out."""
        tree, skipped = self.project.tree, []
        for file in tree.own:
            contracts = tree.files[file].contracts if file in tree.files else ()
            if any(TEST_FUNCTION.search(contract.body) for contract in contracts):
                tests = (TestId(file, contract.name, "") for contract in contracts)
                anything = {"match_test": "", "no_match_test": ""}
                if not any(self.runner.may_select(test, anything) for test in tests):
                    skipped.append(f"--skip={glob_escape(file)}")
        return [*skip_scripts(self.project), *skipped]

    def run_unmutated(self, workspace: Workspace, pool: Pool, mutants: Sequence[Mutant]) -> Report:
        """In the same way as the mutants' runs, so that the two can be compared.

        A file that can't run any mutant judges none. It gets a brief run, to see that it is green.
        """
        self.job.stage = "running the tests without mutants"
        tree = self.tree
        mutated = {tree.real_name(mutant.file) for mutant in mutants}
        compiled = compiled_tests(workspace.project)
        renamed = (replace(test, file=workspace.users_name(test.file)) for test in compiled)
        tests = filter(self.runner.may_select, renamed)
        files = sorted({test.file for test in tests if test.file in tree.files})
        judges = [file for file in files if mutated & files_run_by(tree, file)]
        size = min(len(judges), pool.size * SHARDS_FOR_EACH_CORE)
        shards = [judges[n::size] for n in range(size)]
        others = [file for file in files if file not in judges]

        def run_shard(worker: Worker, shard: list[str]) -> Report:
            filters = self.filters | {"match_path": glob_of(shard)}
            return worker.run(filters, variables=BRIEFLY if shard is others else {})

        reports = pool.map(run_shard, filter(None, [*shards, others]))
        by_id = {test.id: test for report in reports for test in report.tests}
        baseline = Report(list(by_id.values()), ())
        require_a_verdict(self.runner, baseline)
        return baseline

    def run_without_switches(
        self, original: Original, tests: Sequence[TestId]
    ) -> DiagnosedRun | None:
        """Code with switches is larger and uses more gas. Do these tests fail without them too?"""
        plain = Workspace(original, self.project.scratch / "plain")
        plain.start_from_the_users_build()
        plain.write({})
        plain.add_fixtures()
        runner = Runner(plain.project, {}, self.args["fuzz_runs"], self.seed)
        filters = plain.own_filters(self.filters | short_filters(filters_for(tests)))
        report = runner.run("--threads=1", *skip_scripts(self.project), more_filters=filters)
        if not report.having(Status.FAILED):
            return None
        base = Base(self.base, self.args["base"] or "the base") if self.base else None
        return diagnosed_verdict(runner, report, whole=False, base=base)

    def judge(self, mutants: Sequence[Mutant]) -> None:
        job, home = self.job, private_home(self.project)
        original = Original(self.project, self.tree)
        basis = basis_of(original, (self.filters, self.runner.runs, self.seed))
        workspace, skips = Workspace(original, home / "copy"), self.skips()
        job.stage = f"compiling {len(mutants)} mutants"
        layouts = KnownLayouts(self.project, self.tree)
        with ThreadPoolExecutor(1) as beside:  # solc compiles on one core
            edited = {each.file for each in mutants if isinstance(each, Undo)}
            beside.submit(layouts.prepare, files_that_use(edited, self.tree))
            build = Compiler(workspace, skips).build(mutants)
        pool = Pool(workspace, build.texts, skips, self.args["fuzz_runs"], self.seed)
        check_the_build(pool.workers[0], build)
        baseline = self.run_unmutated(workspace, pool, mutants)
        if failed := [each for test in baseline.having(Status.FAILED) for each in ids_of(test)]:
            if red_run := self.run_without_switches(original, failed):
                self.red_run = red_run
                self.notes.append("Make the tests pass, and call again.")
                self.outcomes = dict.fromkeys(mutants, TESTS_ARE_RED)
                return
            self.left_out = failed
            self.notes.append("The advice takes no account of the tests that were left out.")
        reach = Reach(self.tree, baseline, build.probes)
        pool.on_each_worker(partial(check_that_edits_run, tests=reach.tests))
        results = Results(home / "results.json", basis)
        self.outcomes = dict.fromkeys(mutants, OUT_OF_TIME) | results.that_still_hold(mutants)
        trial = Trial(job, build, reach, results.killers(mutants))
        try:
            comparer = Comparer(build, reach, layouts)
            # After a compile, a worker's switches can't be flipped any more.
            switched = [mutant for mutant in mutants if mutant in build.switched]
            others = [mutant for mutant in mutants if mutant not in build.switched]
            self.try_those_that_matter(trial, pool, switched, results)
            if others or pool.size == 1:
                self.compare_each(comparer, pool, switched)
                self.try_those_that_matter(trial, pool, others, results)
                self.compare_each(comparer, pool, others)
                witnessed = self.witnessed(pool.workers[0], reach, original)
            else:
                with ThreadPoolExecutor(1) as beside:
                    worker = pool.idle.get() if self.in_doubt() else pool.workers[0]
                    future = beside.submit(self.witnessed, worker, reach, original)
                    self.compare_each(comparer, pool, switched)
                witnessed = future.result()
            for mutant, fate in witnessed.items():
                self.outcomes[mutant] = replace(self.outcomes[mutant], fate=fate, in_doubt=False)
        finally:
            results.save(self.outcomes)
        self.outcomes = without_repeats(self.outcomes)

    def try_those_that_matter(
        self, trial: Trial, pool: Pool, mutants: Sequence[Mutant], results: Results
    ) -> None:
        """An undone edit is not tried if, as a survivor, it would only repeat others."""
        untried = [mutant for mutant in mutants if self.outcomes[mutant] is OUT_OF_TIME]
        while True:
            reported = without_repeats(
                self.outcomes | dict.fromkeys(untried, Outcome(Fate.SURVIVED))
            )
            if not (wanted := [mutant for mutant in untried if mutant in reported]):
                break
            self.try_each(trial, pool, wanted, results)
            untried = [mutant for mutant in untried if mutant not in reported]
        for mutant in untried:
            del self.outcomes[mutant]

    def try_each(
        self, trial: Trial, pool: Pool, mutants: Sequence[Mutant], results: Results
    ) -> None:
        waiting = list(mutants)
        # In case the time runs out: those that no call has tried, and the worst first.
        waiting.sort(key=lambda m: (bool(results.earlier(m)), not isinstance(m, Undo), m.danger))
        begun = count(sum(outcome is not OUT_OF_TIME for outcome in self.outcomes.values()))

        def try_one(worker: Worker, mutant: Mutant) -> None:
            if time.monotonic() < self.job.deadline:
                self.job.stage = f"trying the mutants ({next(begun)} of {len(self.outcomes)} done)"
                self.outcomes[mutant] = trial.judge(worker, mutant)

        pool.map(try_one, waiting)

    def compare_each(self, comparer: Comparer, pool: Pool, mutants: Sequence[Mutant]) -> None:
        reported = without_repeats(self.outcomes)
        undos = [m for m in mutants if isinstance(m, Undo) and m in reported]
        undos = [each for each in undos if reported[each].fate is Fate.SURVIVED]
        undos.sort(key=lambda undo: undo.danger)

        def compare(worker: Worker, undo: Undo) -> None:
            if time.monotonic() < self.job.deadline:
                self.job.stage = "comparing the tests' runs with and without an edit"
                comparison = comparer.compare(worker, undo, min(len(undos), MOST_COMPARISONS))
                self.outcomes[undo] = replace(self.outcomes[undo], comparison=comparison)

        pool.map(compare, undos[:MOST_COMPARISONS])

    def in_doubt(self) -> list[Mutant]:
        return [mutant for mutant, outcome in self.outcomes.items() if outcome.in_doubt]

    def witnessed(self, worker: Worker, reach: Reach, original: Original) -> dict[Mutant, Fate]:
        """Which survivors did no test run? If that can't be found out, their advice says so."""
        if not (mutants := self.in_doubt()):
            return {}
        self.job.stage = "finding out which survivors the tests run"
        tests = {
            test.id: test
            for file in {mutant.file for mutant in mutants}
            for kind in TestKind
            for test in (*reach.candidates(file, kind), *reach.left_out_for(file))
        }
        try:
            self.job.check()
            witnesses = Witnesses(worker, mutants, list(tests.values()))
        except CopyError:
            raise
        except ToolError:
            return {}
        may_fork = asks_the_world(original)  # there, a contract may be refused the cheatcodes
        return {
            mutant: Fate.SURVIVED if is_run else Fate.UNREACHED
            for mutant, is_run in witnesses.findings()
            if is_run or not may_fork
        }

    def answer(self) -> Answer:
        project = self.project
        notes = {
            Caveat.FILTERED: project.narrowed_by(self.filters),
            Caveat.SOURCE_CHANGED: project.tree.changed_on_disk(),
        }
        return Answer(
            project.toolchain,
            project.ffi,
            summary_of(self.outcomes),
            surviving_lines(self.outcomes),
            not_run(self.outcomes),
            left_out=list(map(str, self.left_out)),
            sources_left_out=[f"{file}: {why}" for file, why in self.sources_left_out.items()],
            note=" ".join(self.notes),
            warnings=[
                (caveat, CAVEATS[caveat].format(join_first_few(details)))
                for caveat, details in notes.items()
                if details
            ],
            red_run=self.red_run,
            base=self.base,
        )


def mutate(job: Job, args: Json) -> Answer:
    if report := args["report"] and Path(args["report"]).absolute():
        check_report_path(report)
    run = MutationRun(job, args)
    if mutants := run.choose_mutants():
        run.judge(mutants)
    if report and not run.red_run:
        write_report(report, run.outcomes, job.secrets)
    return run.answer()
