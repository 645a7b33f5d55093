"""The summary and the risks of a Sign-In with Ethereum message, by ERC-4361."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from web3_wallet_tester.risks import Risk
from web3_wallet_tester.values import cut

PHRASE = "wants you to sign in with your Ethereum account"
DATE = r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)"
SITE = r"(?:([A-Za-z][A-Za-z0-9+.-]*)://)?(\S+) wants you to sign in with your Ethereum"
WHOLE_MESSAGE = (
    rf"\S+ {PHRASE}:\n0x[0-9a-fA-F]{{40}}\n\n(?:.*\n)?\n"
    rf"URI: \S+\nVersion: 1\nChain ID: [0-9]+\nNonce: [A-Za-z0-9]{{8,}}\nIssued At: {DATE}"
    rf"(?:\nExpiration Time: {DATE})?(?:\nNot Before: {DATE})?(?:\nRequest ID: \S*)?"
    r"(?:\nResources:(?:\n- \S+)*)?"
)


def summary_of_sign_in(text: str) -> str | None:
    start = re.match(rf"(\S+) {PHRASE}:\n(0x[0-9a-fA-F]{{40}})\b", text)
    return f"Sign in to {cut(start[1], 100)} as {start[2]}" if start else None


def risks_of_sign_in(text: str, origin: str, account: str, chain_id: int) -> Iterator[Risk]:
    """Each field is judged even if the whole is malformed, as a server may accept it."""
    if PHRASE not in text:
        return
    if site := re.match(SITE, text):
        scheme, _, host = origin.partition("://")
        default_port = ":443" if scheme == "https" else ":80"
        if site[1] not in (None, scheme) or site[2].lower().removesuffix(default_port) != host:
            named = text.split(maxsplit=1)[0]
            yield Risk("SIGN_IN_ELSEWHERE", f"It signs in to {named}, but {origin} is asking.")
    if not re.fullmatch(WHOLE_MESSAGE, text):
        yield Risk("MALFORMED_SIGN_IN", "It looks like a sign-in, but doesn't follow ERC-4361.")
    if (signer := field(text, "", "0x[0-9a-fA-F]{40}")) and signer.lower() != account.lower():
        yield Risk("WRONG_ACCOUNT", f"It signs in as {signer}, but {account} would sign.")
    if (chain := field(text, "Chain ID: ", "[0-9]{1,78}")) and int(chain) != chain_id:
        yield Risk("WRONG_CHAIN", f"It is for chain {chain}, but the wallet is on {chain_id}.")
    now = datetime.now(UTC)
    if (end := moment(text, "Expiration Time: ")) and end <= now:
        yield Risk("EXPIRED", f"It expired at {end.isoformat()}.")
    if (start := moment(text, "Not Before: ")) and start > now:
        yield Risk("NOT_YET_VALID", f"It isn't valid before {start.isoformat()}.")


def field(text: str, label: str, pattern: str) -> str | None:
    found = re.search(f"^{label}({pattern})$", text, re.MULTILINE)
    return found[1] if found else None


def moment(text: str, label: str) -> datetime | None:
    try:
        return datetime.fromisoformat((field(text, label, DATE) or "").upper())
    except ValueError:
        return None
