import json
import shutil
from pathlib import Path

import pytest

APP = Path(__file__).with_name("app.rb")
UTF8 = {"LC_ALL": "C.UTF-8"}


class Ruby:
    def __init__(self, project):
        self.project = project

    def __call__(self, source, *values):
        """The value of Ruby source, which has `values` and a `browser`."""
        script = f"""
            def browser = (@browser ||= Browser.new)
            values = JSON.parse($stdin.read)
            puts JSON.generate([begin\n{source}\nend])
        """
        done = self.project.run("ruby", "-W0", "-r", APP, "-e", script, input=json.dumps(values), env=UTF8)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.split("\n")[-2])[0]

    def serve(self):
        """A real Sidekiq server, on the queue `ruby`."""
        return self.project.spawn("sidekiq", "--require", APP, "--queue", "ruby", "--concurrency", 1, env=UTF8)


@pytest.fixture
def ruby(project):
    assert shutil.which("sidekiq"), "These tests need Sidekiq: apt-get install ruby-sidekiq ruby-rack"
    return Ruby(project)
