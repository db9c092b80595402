"""How long the command line takes."""

from tests.bench.rig import rig, summary, timed


def commands(folder):
    with rig(folder) as (sortie, github, agent):
        sortie.configure(github, agent=agent)
        for command in ("--version", "validate"):
            yield (
                f"sortie {command}",
                summary(timed(lambda command=command: sortie.run(command, check=True), 15)),
            )
