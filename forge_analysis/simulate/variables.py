"""The script's environment. Secrets get stand-ins, and every URL leads to our Anvil."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache

from forge_analysis.replay.cheats import address_of
from forge_analysis.simulate.endpoints import BEYOND_A_PROXY
from forge_test_mcp import (
    ADDRESS_SHAPE,
    KEY_SHAPE,
    PHRASE_SHAPE,
    UNSET,
    USUAL_PATH,
    Secrets,
    derived_keys,
    keccak,
    keys_in,
    matches_any,
    named_as_secret,
    shaped_as_secret,
)

URL = re.compile(r"(?i)\b(?:https?|wss?)://[^\s,\"']+|\S+\.ipc\b")
NOT_AN_ENDPOINT = re.compile(r"(?i)URI\b|METADATA|IMAGE")  # in a name, as in BASE_URI
# With these, forge itself would open a wallet, or find another way to a node.
FORGES_OWN = re.compile(
    r"ETH_(KEYSTORE|PASSWORD|RPC_(JWT|HEADERS))|AWS_|GCP_|GOOGLE_|TURNKEY_|TEMPO_(?!HOME)"
    r"|(FOUNDRY_|DAPP_)(ETHERSCAN|RPC_ENDPOINTS|ETH_RPC_(JWT|HEADERS|NO_PROXY))"
    r"|(?i:(https?|all|no)_proxy$)"
)
IS_A_KEY = re.compile(r"(?i)PRIV|(^|_)PK$|(?<!API)_KEY$")
# Test vectors of BIP-39. A mnemonic must have a right checksum.
STAND_IN_PHRASES = (
    "letter advice cage absurd amount doctor acoustic avoid letter advice cage above",
    "legal winner thank year wave sausage worth useful legal winner thank yellow",
    "zoo zoo zoo zoo zoo zoo zoo zoo zoo zoo zoo wrong",
)
ACCOUNTS_OF_A_PHRASE = range(5)


@cache
def account_of(key: int) -> str:
    return f"0x{address_of(key):040x}"


@cache
def accounts_of(phrase: str) -> list[str]:
    return list(map(account_of, derived_keys(phrase, USUAL_PATH, ACCOUNTS_OF_A_PHRASE)))


class SecretStandIns:
    """A secret gets the same stand-in wherever it stands, and that doesn't depend on its value."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self.keys: dict[int, int] = {}  # by the real one
        self.phrases: dict[str, str] = {}
        self.owners: dict[int | str, str] = {}  # the first variable that held each stand-in

    def is_secret(self, name: str, value: str) -> bool:
        """`--no-redact` frees a value that only looks like a key, but none that is named so."""
        settings = self.secrets.settings
        if matches_any(name, settings.redact) or self.secrets.redact(value) != value:
            return True
        is_exempt = matches_any(name, settings.no_redact)
        return named_as_secret(name, value) or (shaped_as_secret(name, value) and not is_exempt)

    def key_for(self, key: int, name: str) -> int:
        seed = f"stand-in {len(self.keys)}".encode()
        stand_in = self.keys.setdefault(key, int.from_bytes(keccak(seed)) >> 1 | 1 << 254)
        self.owners.setdefault(stand_in, name)
        return stand_in

    def phrase_for(self, phrase: str, name: str) -> str:
        unused = STAND_IN_PHRASES[len(self.phrases) % len(STAND_IN_PHRASES)]
        stand_in = self.phrases.setdefault(" ".join(phrase.split()), unused)
        self.owners.setdefault(stand_in, name)
        return stand_in

    def with_other_keys(self, text: str, name: str) -> str:
        """Each keeps its notation."""

        def replaced(found: re.Match[str]) -> str:
            key = next(iter(keys_in(found[0])), None)
            if key is None:
                return found[0]
            stand_in = self.key_for(key, name)
            return str(stand_in) if found[3] else f"{'0x' if found[1] else ''}{stand_in:064x}"

        return KEY_SHAPE.sub(replaced, text)

    def for_secret(self, name: str, value: str) -> str:
        if PHRASE_SHAPE.fullmatch(value.strip()):
            return self.phrase_for(value, name)
        if ADDRESS_SHAPE.fullmatch(value):
            return account_of(self.key_for(int(value, 16), name))
        if keys_in(value) and not KEY_SHAPE.sub("", value).strip(" ,;[]\"'\n"):
            return self.with_other_keys(value, name)
        if IS_A_KEY.search(name) and re.fullmatch(r"0x[0-9a-fA-F]+|[1-9][0-9]*", value):
            return f"{self.key_for(int(value, 0), name):#066x}"
        return "stand-in" if value else ""

    def addresses(self) -> dict[str, str]:
        """By the address of each real key, that of its stand-in."""
        pairs = [(account_of(real), account_of(new)) for real, new in self.keys.items() if real]
        for real, new in self.phrases.items():
            pairs += zip(accounts_of(real), accounts_of(new), strict=True)
        return dict(pairs)

    def with_other_addresses(self, text: str) -> str:
        """A script may check its key against an address, or make that address the owner."""
        return ADDRESS_SHAPE.sub(lambda one: self.addresses().get(one[0].lower(), one[0]), text)

    def accounts(self) -> Iterator[tuple[str, str]]:
        """The address of each stand-in, with its variable."""
        for stand_in, name in self.owners.items():
            if isinstance(stand_in, int):
                yield account_of(stand_in), name
            else:
                yield from ((each, f"{name}[{n}]") for n, each in enumerate(accounts_of(stand_in)))

    def environment(self, variables: Mapping[str, str], url: str) -> dict[str, str]:
        safe = {}
        for name, value in sorted(variables.items()):
            if FORGES_OWN.match(name):
                safe[name] = UNSET
            elif self.is_secret(name, value) and not URL.fullmatch(value):
                safe[name] = self.for_secret(name, value)
            elif NOT_AN_ENDPOINT.search(name) and not self.is_secret(name, value):
                safe[name] = value
            else:
                safe[name] = URL.sub(url, value)
        return {name: self.with_other_addresses(value) for name, value in safe.items()}

    def for_a_file(self, text: str, name: str, url: str) -> str | None:
        """A data file's text without its secrets, or None if some would remain."""

        def without_a_secret(found: re.Match[str]) -> str:
            is_a_secret = self.secrets.redact(found[0]) != found[0]  # and not a hash
            return self.with_other_keys(found[0], name) if is_a_secret else found[0]

        if self.secrets.redact(text) != text:
            text = KEY_SHAPE.sub(without_a_secret, text)
            for phrase in (each for each in self.secrets.phrases if each in text):
                text = text.replace(phrase, self.phrase_for(phrase, name))
        text = URL.sub(lambda found: url if self.is_an_endpoint(found[0]) else found[0], text)
        return self.with_other_addresses(text) if self.secrets.redact(text) == text else None

    def is_an_endpoint(self, url: str) -> bool:
        return bool(BEYOND_A_PROXY.search(url)) or self.secrets.redact(url) != url
