"""Reading Solidity and source maps without a compiler."""

from hypothesis import given
from hypothesis import strategies as st

from forge_analysis.replay.artifacts import decode_source_map
from forge_analysis.solidity.changed_lines import changed_lines
from forge_analysis.solidity.outline import Outline

PIECES = "contract function modifier assembly if else a = := ; : { } ( ) [ ] \" ' // /* */ é \n"
noise = st.lists(st.sampled_from(PIECES.split(" ")), max_size=60).map(" ".join)


def statements(source):
    outline = Outline("A.sol", source)
    return {
        str(member): [statement.text for statement in outline.statements(member)]
        for member in outline.members
    }


def test_members_and_their_statements():
    source = """abstract contract A is B(1) {
        mapping(address => uint) public m; // function hidden() {}
        B b = new B{salt: "}"}();
        function f(uint a) public only(S({x: 1})) returns (uint) {
            for (uint i; i < a; i++) a += 1;
            if (a > 1) { b.g{value: 1}(a); } else revert("a;b");
            assembly {
                let c := add(a,
                    1)
                if c { revert(0, 0) }
            }
        }
    }"""
    assert statements(source) == {
        "A.m": ["mapping(address => uint) public m"],
        "A.b": ['B b = new B{salt: "}"}()'],
        "A.f": [
            *("for (uint i; i < a; i++)", "a += 1", "if (a > 1)", "b.g{value: 1}(a)"),
            *('revert("a;b")', "assembly", "let c := add(a,\n                    1)"),
            *("if c", "revert(0, 0)"),
        ],
    }


def test_what_a_statement_calls_defines_and_uses():
    source = "function f() { uint fee = pool.quote{value: 1}(a + g(b, 2), c); fee += 1; a[0] = b; }"
    outline = Outline("A.sol", source)
    first, second, third = outline.statements(outline.members[0])
    calls = [(c.receiver, c.name, *map(first.source_of, c.arguments)) for c in first.calls]
    assert calls == [("pool", "quote", "a + g(b, 2)", "c"), ("", "g", "b", "2")]
    assert first.uses >= {"pool", "a", "b", "c"}
    defined = [(each.declares, each.assigns) for each in (first, second, third)]
    assert defined == [(["fee"], "fee"), ([], "fee"), ([], "")]


@given(noise)
def test_any_text_has_statements_in_order_within_their_members(source):
    outline = Outline("A.sol", source)
    for member in outline.members:
        edges = [edge for each in outline.statements(member) for edge in (each.start, each.end)]
        edges = [member.tokens[0].start, *edges, member.tokens[-1].end]
        assert edges == sorted(edges)
        assert outline.member_at(edges[0]) is member
        assert isinstance(member.name, str)


@given(st.lists(st.sampled_from(["a", "=", "(", "1", ";", '"x y"'])), st.data())
def test_spacing_and_comments_are_no_change(words, data):
    gaps = st.sampled_from([" ", "  ", "\n", " /* c */ ", " // c\n"])
    respaced = "".join(word + data.draw(gaps) for word in words)
    old, new = Outline("", " ".join(words)), Outline("", respaced)
    assert not changed_lines(old, new)


@given(st.lists(st.tuples(*[st.integers(-1, 3)] * 3), min_size=1))
def test_a_compressed_source_map(ranges):
    entries = [
        ":".join(str(now) * (now != before) for now, before in zip(*pair, strict=True)).rstrip(":")
        for pair in zip(ranges, [(None,) * 3, *ranges], strict=False)
    ]
    assert list(decode_source_map(";".join(entries))) == ranges
