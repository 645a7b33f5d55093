import os
import sys

import pytest
from hypothesis import HealthCheck, configuration, settings
from support import Project, build_pyz

from devtools import toolchain

configuration.set_hypothesis_home_dir(toolchain.TOOLS / "cache" / "hypothesis")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
RECURSION_LIMIT = sys.getrecursionlimit()


def pytest_addoption(parser):
    parser.addoption("--every-forge", action="store_true", help="all tests on the other forges too")


def pytest_collection_modifyitems(config, items):
    """To keep a run short, only the oldest and the newest other forge get the main flows."""

    def is_extra(item):
        other = hasattr(item, "callspec") and item.callspec.params.get("each_forge")
        is_in_between = other in toolchain.OTHER_FORGES[1:-1]
        return is_in_between or (other and not item.get_closest_marker("main_flow"))

    if not config.getoption("--every-forge"):
        items[:] = [item for item in items if not is_extra(item)]


@pytest.fixture(scope="session", autouse=True)
def environment():
    """The developer's own Foundry settings stay out of the tests."""
    assert os.path.isfile(toolchain.forge()), "There is no forge: run the tests with ./dev test."
    sys.setrecursionlimit(RECURSION_LIMIT)  # importing eth_account raises it past the stack's size
    kept = ("FORGE_BIN", "FOUNDRY_SOLC")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("FOUNDRY_", "FORGE_", "DAPP_", "CLAUDE_")) and name not in kept:
                patch.delenv(name)
        patch.setenv("FOUNDRY_SOLC", toolchain.solc())
        patch.setenv("ANVIL_BIN", toolchain.anvil())
        patch.setenv("SOLC_CACHE", str(toolchain.SOLC_CACHE))
        with toolchain.loaded_solc() as port:
            patch.setenv("SOLC_PORT", port)
            yield


@pytest.fixture(scope="session")
def pyz(tmp_path_factory):
    """The default build, for this platform."""
    return build_pyz(tmp_path_factory.mktemp("pyz") / "forge-test-mcp.pyz")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Not named after its test: the server reads a folder such as `test_a_secret` for keys."""
    return tmp_path_factory.mktemp("case")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """Where `mutate` and `simulate` keep their copies of a project."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FORGE_TEST_MCP_CACHE", str(folder))
    return folder


@pytest.fixture
def compiles(tmp_path_factory, monkeypatch):
    log = toolchain.CompileLog(tmp_path_factory.mktemp("solc"))
    monkeypatch.setenv("FOUNDRY_SOLC", log.solc)
    return log


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, id="default"),
        *(pytest.param(each, marks=pytest.mark.pinned) for each in toolchain.OTHER_FORGES),
    ],
)
def each_forge(request):
    return toolchain.pinned("forge", request.param) if request.param else toolchain.forge()
