"""Whole answers for a few bugs in the bench's application, so that a false sentence is seen.

`UPDATE_SNAPSHOTS=1 ./dev test tests/analysis/diagnosis/test_snapshots.py` writes them again.
"""

import json
import os
from pathlib import Path

import pytest
from support import Project

from bench import red_answers
from devtools import projects

SNAPSHOTS = Path(__file__).with_name("snapshots")
# Each is in a function of its own, and fails this test.
BUGS = {
    "late-days-round-down": "test_lateFeeComesFromDeposit",
    "return-keeps-item-busy": "test_itemRentedAgainDuringDispute",
    "withdraw-blocked-by-pause": "test_usersCanExitWhilePaused",
    "referral-stored-backwards": "test_cannotRegisterTwice",
}


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("market")).copy(red_answers.HERE / "application")
    projects.link_openzeppelin(project.root)
    for bug in red_answers.read_edits("red-tuning", "bug"):
        assert bug["name"] not in BUGS or red_answers.apply(project.root, bug)
    project.forge("build")
    return project


@pytest.mark.xdist_group("snapshots")
@pytest.mark.parametrize("bug", BUGS)
def test_the_whole_answer(application, bug):
    result = application.call(match_test=f"^{BUGS[bug]}\\(")
    del result["forge"]
    text = json.dumps(result, ensure_ascii=False, indent=1) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        projects.write(SNAPSHOTS / f"{bug}.json", text)
    assert text == projects.read(SNAPSHOTS / f"{bug}.json")
