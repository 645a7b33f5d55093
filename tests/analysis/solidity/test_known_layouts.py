"""solc is asked for layouts only when declarations have changed."""

import json

from replayed import in_a_job

from forge_analysis.solidity.known_layouts import KnownLayouts

FILES = {
    "src/Base.sol": "contract Base { enum Mode { Off, On } Mode mode; }",
    "src/Tank.sol": """import "./Base.sol";
    contract Tank is Base { uint8 level; function fill() external { level = 1; } }""",
}


def layout(project):
    def read(opened):
        found = KnownLayouts(opened, opened.tree).of("src/Tank.sol", "Tank")
        return [each["label"] for each in found.variables], found.enums["enum Base.Mode"]

    return in_a_job(project, read)


def test_only_a_changed_declaration_needs_solc(project, compiles):
    first = layout(project.write(FILES))
    assert (first, compiles.take()) == ((["mode", "level"], ["Off", "On"]), [set()])
    project.edit("src/Tank.sol", "level = 1; }", "level = 2; } function drain() external {}")
    assert (layout(project), compiles.take()) == (first, [])
    project.edit("src/Tank.sol", "uint8 level;", "bool lid; uint8 level;")
    assert (layout(project)[0], compiles.take()) == (["mode", "lid", "level"], [set()])
    project.edit("src/Base.sol", "Off, On", "On, Off")
    assert (layout(project)[1], compiles.take()) == (["On", "Off"], [set()])


def test_a_damaged_cache_is_harmless(project):
    first = layout(project.write(FILES))
    [path] = project.root.glob("cache/*/layouts/*.json")
    text = path.read_text()
    hollow = json.loads(text) | {"layouts": {"Tank": [1, 2, 3, 4]}}
    for damaged in (text[:50], "[]", json.dumps(hollow), text.replace('"level"', '"bevel"')):
        path.write_text(damaged)
        assert layout(project) == first
