"""A simulation from start to end."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from forge_analysis.failures import Failure
from forge_analysis.replay.artifacts import Artifacts
from forge_analysis.simulate import findings
from forge_analysis.simulate.answer import Answer, Deployed, Finding, Step
from forge_analysis.simulate.anvil import Anvil
from forge_analysis.simulate.control import Account, accounts_at_the_end
from forge_analysis.simulate.dry_run import DryRun, dry_run
from forge_analysis.simulate.endpoints import check_endpoints
from forge_analysis.simulate.execution import Transaction, execute
from forge_analysis.simulate.plan import Plan
from forge_analysis.simulate.relay import READS, endpoint_of, relay_to
from forge_analysis.simulate.request import Request, command_to_send, read_request
from forge_analysis.simulate.sandbox import Sandbox
from forge_test_mcp import (
    ADDRESS_SHAPE,
    Job,
    Json,
    Project,
    Status,
    TestId,
    TestKind,
    grouped,
    join_first_few,
)

DEFAULT_SENDER = "0x1804c8ab1f12e6bbf3894d4083f33e07309d1f38"
FUNDS = hex(10**24)  # for an account that stands for one that we can't know
USUAL_KEY = re.compile(r"(DEPLOYER_)?(PRIVATE_KEY|PK|KEY)")


def simulate(job: Job, args: Json, anvil_binary: str) -> Answer:
    project = Project(job, args["profile"])
    request = read_request(project, args)
    check_endpoints(request, project.tree)
    relay = relay_to(endpoint_of(project, request.fork)) if request.fork else None
    fork_url = job.resources.enter_context(relay) if relay else None
    anvil = job.resources.enter_context(closing(Anvil(job, anvil_binary, fork_url)))
    job.stage = "copying the project"
    sandbox = Sandbox(project, request.file)
    sandbox.prepare_build()
    sandbox.lead_to(anvil.url)
    job.resources.callback(anvil.stop)  # it ends while the copy is cleared
    return Simulation(request, sandbox, anvil).answer()


class Simulation:
    def __init__(self, request: Request, sandbox: Sandbox, anvil: Anvil) -> None:
        self.request, self.sandbox, self.anvil = request, sandbox, anvil
        self.project, self.user = sandbox.project, sandbox.user
        self.key_accounts = dict(sandbox.stand_ins.accounts())  # the variable, by address

    def answer(self) -> Answer:
        job, request, anvil = self.user.job, self.request, self.anvil
        anvil.results_of(
            ("anvil_setBalance", [a, FUNDS]) for a in (*self.key_accounts, DEFAULT_SENDER)
        )
        chain_id, block = anvil.results_of([("eth_chainId", []), ("eth_blockNumber", [])])
        chain: Json = {"id": int(chain_id, 16)}
        chain |= {"fork": request.fork, "block": int(block, 16)} if request.fork else {}
        disguised = self.sandbox.stand_ins.with_other_addresses
        to_run = replace(
            request,
            sender=request.sender and disguised(request.sender),
            args=list(map(disguised, request.args)),
        )
        job.stage = "compiling and running the script"
        dry = dry_run(self.project, to_run, anvil.url)
        answer = Answer(
            self.user.toolchain,
            f"{request.file}:{request.contract}",
            chain,
            variables=[self.variable_text(name, anvil.url) for name in dry.variables],
            files=self.sandbox.files_written(),
            notes=list(self.notes(dry)),
        )
        if dry.failure:
            from forge_analysis.simulate.failure import explain

            self.sandbox.reset_data(anvil.url)
            failure, diagnosis = explain(self.project, to_run, dry, self.account_names(dry))
            return replace(answer, failure=failure, diagnosis=diagnosis)
        job.stage = "running the transactions on a private chain"
        return self.with_plan(answer, dry, execute(anvil, dry.transactions))

    def with_plan(self, answer: Answer, dry: DryRun, transactions: Sequence[Transaction]) -> Answer:
        artifacts = Artifacts(self.project.tree, since=float("inf"))
        names, keys = self.account_names(dry), self.sandbox.stand_ins.owners
        plan = Plan(self.anvil, artifacts, transactions, names, keys)
        accounts = accounts_at_the_end(plan)
        steps = list(map(plan.step, transactions))
        contracts = [deployed(each, plan) for each in accounts]
        answer = replace(
            answer, steps=steps, contracts=[c for c in contracts if c.is_new or c.facts or c.roles]
        )
        if transactions and transactions[-1].failed:
            return replace(answer, failure=self.failure_of(transactions[-1], steps[-1], dry))
        not_checked: list[str] = []
        found = [
            *findings.storage_findings(plan, self.user, not_checked),
            *findings.open_initializers(plan, accounts),
            *findings.too_large(plan, self.user),
            *findings.deployer_keeps_control(plan, accounts),
        ]
        unknown = {*self.key_accounts, DEFAULT_SENDER}
        senders = [
            None if a in unknown else a for a in dict.fromkeys(t.sender for t in transactions)
        ]
        command = command_to_send(self.request, self.user.profile, senders) if senders else ""
        return replace(answer, findings=once_each(found), not_checked=not_checked, command=command)

    def failure_of(self, transaction: Transaction, step: Step, dry: DryRun) -> Failure:
        reason = (
            f"Transaction {transaction.number} of {len(dry.transactions)} fails: {step.failure}."
        )
        balance = int(self.anvil.ask("eth_getBalance", transaction.sender, "latest"), 16)
        cause = "The script ran to its end, but its cheatcodes don't act on a real chain."
        if balance < transaction.value:
            cause = f"{step.sender} has {balance} wei, and sends {transaction.value}."
            if not self.request.fork:
                cause += " On an empty chain only stand-ins have ether: give fork, or no sender."
        script = TestId(self.request.file, self.request.contract, f"{self.request.function}()")
        return Failure(script, Status.FAILED, TestKind.SCRIPT, reason, cause=cause)

    def account_names(self, dry: DryRun) -> Mapping[str, str]:
        """An address that a person must check stays in its name."""
        values = {name: self.project.pinned.get(name, "") for name in dry.variables}
        names = {
            v.lower(): f"{n} {v.lower()}" for n, v in values.items() if ADDRESS_SHAPE.fullmatch(v)
        }
        created = {(each.get("contractAddress") or "").lower() for each in dry.transactions}
        names |= {a: name if a in created else f"{name} {a}" for a, name in dry.labels.items()}
        senders = {each["from"] for each in dry.transactions}
        names |= self.key_accounts | {DEFAULT_SENDER: "deployer"}
        if DEFAULT_SENDER not in senders and self.keys_read(dry):
            names[DEFAULT_SENDER] = "the script's msg.sender"  # which is not the key's account
            signers = list(senders & self.key_accounts.keys())
            if len(signers) == 1 and USUAL_KEY.fullmatch(names[signers[0]]):
                names[signers[0]] = "deployer"
        return names

    def keys_read(self, dry: DryRun) -> list[str]:
        return [name for name in dry.variables if name in self.sandbox.stand_ins.owners.values()]

    def variable_text(self, name: str, url: str) -> str:
        real, given = self.user.variables.get(name), self.project.pinned.get(name, "")
        if real is None or given == real:
            return name if real is not None else f"{name} (not set)"
        return f"{name} ({'the private chain' if url in given else 'a stand-in'})"

    def notes(self, dry: DryRun) -> Iterator[str]:
        senders = {each["from"] for each in dry.transactions}
        signing = {
            self.key_accounts[each].partition("[")[0] for each in senders & {*self.key_accounts}
        }
        if keys := ", ".join(name for name in self.keys_read(dry) if name in signing):
            yield (
                f"Addresses will differ, since {keys} had a stand-in. Sent as it is, the script "
                f"signs with {keys}, whatever --account says: for a keystore, let it call "
                "`vm.startBroadcast()` with no key."
            )
        elif senders & {DEFAULT_SENDER, *self.key_accounts}:
            yield "deployer stands for the real sender, so the addresses will differ."
        elif dry.transactions and not self.request.fork:
            yield "The addresses will differ if a sender's real nonce isn't 0."
        if others := ", ".join(name for name in self.keys_read(dry) if name not in signing):
            yield f"The script saw a stand-in for {others}. --no-redact frees a public value."
        if sent := [method for method in dry.methods if not READS.fullmatch(method)]:
            yield f"It gives {', '.join(sent)} to `vm.rpc`, which acts even without --broadcast."
        if aliases := [e for e in dry.endpoints if e != self.request.fork and "://" not in e]:
            yield f"It selects {', '.join(aliases)}, which was the private chain here."
        if dry.failure and self.sandbox.left_out:
            yield f"Files of secrets were kept from it: {join_first_few(self.sandbox.left_out)}"
        if not (dry.transactions or dry.failure):
            yield "It broadcasts nothing: only calls after `vm.startBroadcast()` are transactions."


def deployed(account: Account, plan: Plan) -> Deployed:
    facts = [
        (name, plan.name_of(who)) for name, who in (account.pointers | account.holders).items()
    ]
    roles = [(name, plan.names_of(holders)) for name, holders in account.roles.items()]
    address = account.address
    return Deployed(plan.name_of(address), address, address in plan.created, facts, roles)


def once_each(found: Iterable[Finding]) -> list[Finding]:
    """One finding for all the contracts of which it says the same, but for the numbers."""
    alike = grouped(
        found, lambda each: (each.kind, re.sub(r"transactions \d+ and \d+", "", each.message))
    )
    return [
        replace(each[0], contracts=[c for one in each for c in one.contracts]) for each in alike
    ]
