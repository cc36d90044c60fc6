import re
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).parents[2] / "examples" / "demo" / "run.py"


@pytest.mark.alone
def test_the_demo_finishes_every_job_and_leaves_the_users_redis_alone(project):
    done = project.run(sys.executable, DEMO)
    assert done.returncode == 0, done.stderr
    assert "was killed by SIGKILL" in done.stderr
    assert re.search(r"Re-queued \d+ orphaned jobs", done.stderr)
    assert "All 21 jobs finished." in done.stdout
    assert project.redis.dbsize() == 0
