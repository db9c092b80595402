"""Work is never lost, leaked or pushed broken, whatever agent, people and remote do.

Replay a failure, or try more seeds, with `WORK_SEEDS=N` or `WORK_SEEDS=FIRST:END`. A seed fixes
each issue's steps, but not how the issues interleave.
"""

import os
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.support.repos import Clone
from tests.support.work_story import AGENT, PRE_RECEIVE, SECRET, Story, draw

_ISSUES_A_SEED = 5


def seeds():
    first, _, end = os.environ.get("WORK_SEEDS", "0").partition(":")
    return range(int(first), int(end or int(first) + 1))


@pytest.fixture
def origin(sortie, tmp_path):
    folder = tmp_path / "origin"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "trunk", folder], check=True)
    Clone(tmp_path / "founder", folder, sortie.env).push("trunk", "a", "one")
    (hook := folder / "hooks/pre-receive").write_text(PRE_RECEIVE)
    hook.chmod(0o700)
    return folder


def fault_in(story):
    try:
        story.play()
    except AssertionError:
        return "\n".join([f"issue {story.number}", *story.told, traceback.format_exc(limit=-2)])
    return ""


@pytest.mark.parametrize("seed", seeds())
def test_work_is_published_whole_or_kept_and_no_secret_leaves(sortie, github, origin, seed):
    sortie.env["DEPLOY_TOKEN"] = SECRET
    sortie.serve(
        github,
        workspace={"repo": str(origin)},
        agent={"max_retry_backoff_ms": 50, "pass_env": ["DEPLOY_TOKEN"]},
        mock={"script": AGENT},
    )
    random = Random(seed)
    stories = [Story(sortie, github, origin, draw(random)) for _ in range(_ISSUES_A_SEED)]
    with ThreadPoolExecutor(len(stories)) as pool:
        faults = list(filter(None, pool.map(fault_in, stories)))
    dump = ["git", "cat-file", "--batch-all-objects", "--batch"]
    if SECRET.encode() in subprocess.check_output(dump, cwd=origin):
        faults.append("the secret is on the remote")
    if faults:
        pytest.fail("\n\n".join([f"seed {seed}", *faults]), pytrace=False)
