"""No secret, and no part of one, leaves the server."""

import dataclasses
import enum
import string
import types
import typing
from collections import abc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TOOLS

import forge_test_mcp as server
from forge_analysis.failures import Failure
from forge_analysis.mutate.answer import Answer
from forge_analysis.mutate.mutants import Fate
from forge_analysis.review import answer as review
from forge_analysis.simulate import answer as simulate

KEY = "0x0a11ce00112233445566778899aabbccddeeff00112233445566778899aabbcc"
PHRASE = "gaze cabin lunar mimic north otter panda quiz raven solar tiger uncle"
SPELLINGS = (
    str,
    hex,
    "{:064X}".format,
    "0x{:080x}".format,
    "0xa9059cbb{:064x}00ff".format,
    lambda key: f"{key} [{key:.3e}]".replace("e+", "e"),
    lambda key: hex(key).encode().hex(),
)
keys = st.randoms(use_true_random=True).map(lambda random: random.getrandbits(256))


def secrets(environment=None, **flags):
    return server.Secrets(server.Settings(Path(), **flags), environment or {})


def from_dotenv(folder, text):
    (folder / ".env").write_bytes(text.encode())
    found = secrets()
    found.load_dotenv(folder / ".env", read_by_forge=True)
    return found


@pytest.mark.parametrize(
    "name",
    [
        "private_key",
        "MY_MNEMONIC",
        "a_secret_b",
        "GH_TOKEN",
        "X_API_KEY",
        "RPC_URL_1",
        "PASSWORD",
        "OWNER_KEY",
        "PK",
        "OWNER_PK",
        "SEED_PHRASE",
        "ETHERSCAN_APIKEY",
        "privateKey",
        "KEYSTORE_PASS",
    ],
)
def test_names(name):
    assert secrets({name: "swordfish"}).redact("a swordfish!") == f"a [redacted:{name}]!"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKEN_ADDRESS", "0x" + "ab12" * 10),
        ("TOKEN", "0x" + "ab12" * 10),
        ("TOKEN_DECIMALS", "18"),
        ("USE_SECRET", "true"),
        ("TOKEN_SUPPLY", "1000000000000000000"),
        ("MERKLE_ROOT", KEY),
        ("POOL_ID", KEY),
        ("FOUNDRY_FUZZ_SEED", KEY),
        ("KEYBOARD", "swordfish"),
        ("TOKEN_NAME", "MyToken"),
        ("TOKEN_NAME", "Wrapped Staked Ether 2.0"),
        ("KEY_HASH", KEY),
        ("merkleRoot", KEY),
        ("DEPLOYER_SALT", KEY),
        ("MAX_SUPPLY", str(2**256 - 1)),
        ("RPC_URL", "mainnet"),
        ("TOKEN_SYMBOL", "wstETH2"),
        ("TOKEN_URI", "https://example.invalid/nft-collection/metadata/{id}.json"),
        ("REWARD_TOKEN", "0x" + "ab12" * 10),
        ("NODE", "https://rpc.invalid/v1/arbitrum-sepolia?network=mainnet"),
    ],
)
def test_what_is_no_secret(tmp_path, name, value):
    assert from_dotenv(tmp_path, f"{name}={value}").redact(value) == value


@pytest.mark.parametrize(
    "name",
    ["ROOT_SIGNER", "ROOT", "HASH_SIGNER", "SALT_DEPLOYER", "SEED", "SIGNER_ID", "slotMachine"],
)
@pytest.mark.parametrize("spell", [str, hex])
def test_a_key_whose_name_only_holds_a_public_word(name, spell):
    number = int(KEY, 16)
    assert secrets({name: spell(number)}).redact(f"{number} != 1") == f"[redacted:{name}] != 1"


@given(
    st.text(string.ascii_letters + string.digits, min_size=6, max_size=100).filter(
        lambda text: len(set(text)) > 4
    ),
    st.integers(0, 40),
    st.sampled_from([str, hex]),
)
def test_each_word_of_a_stored_string(text, offset, spell):
    found, data = secrets({"API_KEY": text}), b"/" * offset + text.encode()
    for start in range(0, len(data), 32):
        word = data[start : start + 32]
        if len(word.strip(b"/")) >= 3 or (word[0] != ord("/") and len(word) < 32):
            assert "[redacted:" in found.redact(spell(int.from_bytes(word.ljust(32, b"\0"))))


@given(st.integers(-(2**255), 2**256 - 1))
def test_other_numbers_are_left_alone(number):
    found = secrets({"PK": KEY, "MNEMONIC": PHRASE, "API_KEY": "Zq8fakeK3y7Xw2LmN9pQr5"})
    assert found.redact(f"{number} {number % 2**256:#x}") == f"{number} {number % 2**256:#x}"


@pytest.mark.parametrize("value", [KEY, KEY[2:], PHRASE])
def test_shapes_under_any_name(tmp_path, value):
    assert from_dotenv(tmp_path, f'ALICE="{value}"').redact(value) == "[redacted:ALICE]"
    assert secrets({"ALICE": value}).redact(value) == "[redacted:ALICE]"


def test_the_key_of_a_url_on_its_own():
    found = secrets({"RPC_URL": "https://user:hunter22@arbitrum.rpc.invalid/v2/Zk39dLq07Xw1"})
    assert found.redact("v2 arbitrum Zk39dLq07Xw1 hunter22") == (
        "v2 arbitrum [redacted:RPC_URL] [redacted:RPC_URL]"
    )


@pytest.mark.parametrize("name", ["GITHUB_TOKEN_2", "ALCHEMYKEY", "NODE_AUTH", "ETHERSCAN"])
def test_an_ambiguous_name_with_a_value_like_a_key(name):
    for value in ("Zk39dLq07Xw1", "Bearer Zk39dLq07Xw1"):
        assert secrets({name: value}).redact("Zk39dLq07Xw1") == f"[redacted:{name}]"


@pytest.mark.parametrize(
    ("url", "hidden"),
    [
        ("https://node.invalid/v3/9aa3d95b3bc440fa88ea12eaa4456161", "9aa3d95b"),
        ("wss://node.invalid/123e4567-e89b-12d3-a456-426614174000/", "e89b"),
        ("https://node.invalid/eth?chain=base&apikey=hunter", "hunter"),
        ("https://node.invalid?id=Zk39dLq07Xw1", "Zk39"),
        ("postgres://admin:pear@db.invalid/app", "pear"),
        ("https://me:p%40ssZk39dL@node.invalid", "Zk39"),
        ("https://Zk39dLq07Xw1@node.invalid", "Zk39"),
        ("--rpc-url https://a.invalid,https://b.invalid/Zk39dLq07Xw1 --slow", "Zk39"),
    ],
)
def test_a_url_under_any_name(tmp_path, url, hidden):
    for found in (secrets({"NODE": url}), from_dotenv(tmp_path, f'NODE="{url}"')):
        assert hidden not in found.redact(f"can't connect to {url}")
        assert ".invalid" in found.redact(url)


@given(st.randoms(use_true_random=True), st.integers(24, 64))
def test_a_random_key_in_a_url(random, length):
    key = "".join(random.choices(string.ascii_letters + string.digits + "-_", k=length))
    assert secrets({"NODE": f"https://node.invalid/v2/{key}"}).redact(key) == "[redacted:NODE]"


def test_dotenv_is_read_past_a_bad_line(tmp_path):
    found = from_dotenv(tmp_path, 'not an assignment\nA="unclosed\nPK=swordfish\nB="x"\n')
    assert found.redact("swordfish") == "[redacted:PK]"


def test_a_value_that_the_environment_overrides_is_hidden_too(tmp_path):
    found = from_dotenv(tmp_path, "PK=first-value\nPK=second-value\n")
    assert found.redact("first-value second-value") == "[redacted:PK] [redacted:PK]"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("export A=b # why", "b"),
        ("A=b#c", "b#c"),
        ("A= # nothing", ""),
        ("A='${HOST} \\n'", "${HOST} \\n"),
        ('A="${HOST}/x\\"y"', 'there/x"y'),
        ('A="two\nlines"', "two\nlines"),
    ],
)
def test_dotenv_syntax(line, value):
    assert server.parse_dotenv(line, {"HOST": "there"}) == [("A", value)]


@given(st.text(), st.text(st.characters(exclude_characters="'\r")))
def test_no_text_hides_a_later_assignment(noise, value):
    assert ("PK", value) in server.parse_dotenv(f"{noise}\nPK='{value}'\n", {})


@given(keys, st.sampled_from(SPELLINGS), st.text(), st.text())
def test_a_key_in_any_spelling(key, spell, before, after):
    redacted = secrets({"PK": hex(key)}).redact(before + spell(key) + after)
    assert "[redacted:PK]" in redacted
    assert not leaks(key, redacted)


@given(st.text(string.printable))
def test_other_text_is_left_alone(text):
    assert secrets({"PK": KEY, "MNEMONIC": PHRASE}).redact(text) == text


def leaks(key, text):
    spellings = (str(key), f"{key:x}", hex(key).encode().hex())
    parts = {each[i : i + 8] for each in spellings for i in range(len(each) - 7)}
    return any(part in text.lower() for part in parts)


def filled(kind, text):
    """A value of a record's type, with `text` in every field that can hold any."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is server.TestResult:
        kind = Failure
    if origin in (typing.Union, types.UnionType):
        return filled(arguments[0], text)
    if origin in (dict, abc.Mapping):
        return {}  # no key is the project's text, and a tool's own test fills these
    if origin is tuple and ... not in arguments:
        return tuple(filled(each, text) for each in arguments)
    if origin:
        return [filled(arguments[0], text) for _ in range(2)]
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(
            **{each.name: filled(hints[each.name], text) for each in dataclasses.fields(kind)}
        )
    return list(kind)[1] if issubclass(kind, enum.Enum) else text if kind is str else kind(1)


def record_of(tool, text):
    if tool.name == "mutate":
        summary = dict.fromkeys(("mutants", *Fate), 1)
        return dataclasses.replace(filled(Answer, text), summary=summary)
    if tool.name == "review":
        answer = filled(review.Answer, text)
        rows = [dict.fromkeys(("kind", "at", "contract", "message", "remedy"), text)]
        found = dataclasses.replace(answer.review, rows=rows)
        return dataclasses.replace(answer, base="0" * 40, review=found)
    if tool.name == "simulate":
        return dataclasses.replace(filled(simulate.Answer, text), chain={"fork": text})
    record = filled(typing.get_type_hints(tool.run)["return"], text)
    if tool.name == "coverage":
        files = [dataclasses.replace(each, counts={"lines": (1, 2)}) for each in record.files]
        return dataclasses.replace(record, files=files)
    if tool.name == "verify":
        return [dataclasses.replace(each, lists={"findings": [{"after": text}]}) for each in record]
    return record


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
@settings(max_examples=25)
@given(
    keys,
    st.sampled_from(SPELLINGS),
    st.integers(0, 700),
    st.integers(0, 700),
    st.integers(2048, 8192),
    st.sampled_from(["result", "result", "running", "error", "crash"]),
)
def test_no_part_of_a_secret_survives_in_any_field(
    tool, key, spell, before, after, budget, outcome
):
    text = f"{'<' * before}{spell(key)}{'>' * after}"

    def run(job, _arguments):
        job.secrets.add("PK", hex(key))
        if outcome == "crash":
            raise RuntimeError(text)
        other = {"error": server.Problem, "running": server.StillRunning}.get(outcome)
        return filled(other, text) if other else record_of(tool, text)

    arguments = {"max_bytes": budget} | {each.name: "a" for each in tool.arguments if each.required}
    result = server.answer(
        dataclasses.replace(tool, run=run), arguments, server.Job(server.Settings(Path()))
    )
    assert ("error" in result) == (outcome in ("error", "crash"))
    assert "[redacted:PK]" in server.encode(result) or before + after > 100
    assert not leaks(key, server.encode(result))
