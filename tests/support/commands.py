"""Counting the work that Redis does, which unlike its time is the same on any machine."""

from contextlib import contextmanager


def calls(project):
    """How often each command has run, in a script or not, since the last CONFIG RESETSTAT."""
    return {name.removeprefix("cmdstat_"): each["calls"] for name, each in project.redis.info("commandstats").items()}


@contextmanager
def watching_scripts(project):
    """Afterwards, the list has the commands of each script that ran meanwhile. A command is a list of its words."""
    scripts = []
    with project.server.client() as client, client.monitor() as monitor:
        yield scripts
        project.redis.echo("enough")
        while not (line := monitor.connection.read_response()).endswith(b'"ECHO" "enough"'):
            source, _, command = line.partition(b'] "')
            if source.endswith(b" lua") and scripts:
                scripts[-1].append(command[:-1].decode().split('" "'))
            elif command.startswith(b"EVAL"):
                scripts.append([])


def most_in_a_script(scripts, *names):
    """Of the commands with these names, or of all."""
    return max(sum(not names or words[0] in names for words in script) for script in scripts)
