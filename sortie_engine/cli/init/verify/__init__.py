"""Proposes `workspace.verify` from a project's files.

The command runs unattended, perhaps in a fresh clone, so it installs what it needs and must end by
itself. A wrong one would fail every run, so in doubt there is none.
"""

import re

from sortie_engine.cli.init.project import Project
from sortie_engine.cli.init.verify import node, others, python
from sortie_engine.cli.init.verify.toolchain import WATCHES

_RECIPE = r"(?P<recipe>.*(?:\n(?:[ \t].*)?$)*)"
_TASK_RUNNERS = {
    "make": (
        ("GNUmakefile", "makefile", "Makefile"),
        r"^(?:[\w.-]+ +)*{}(?: +[\w.-]+)* *:(?!:?=)",
    ),
    # A recipe's parameters must be optional: `*args`, or with a default.
    "just": (
        ("justfile", "Justfile", ".justfile"),
        r"""^@?{}(?: +(?:\*\$?[\w-]+|[*+]?\$?[\w-]+=(?:"[^"]*"|'[^']*'|\w+)))* *:(?!=)""",
    ),
}


def propose(project: Project) -> str:
    """The project's own `test` or `check` target, or else the tests of each of its languages."""
    finders = node.find, python.find, *others.FINDERS
    toolchains = [found for find in finders if (found := find(project))]
    if target := _own_target(project):
        prefix = "".join(each.prefix for each in toolchains)
        steps = [*(each.install for each in toolchains), prefix + target]
    else:
        tested = (each for each in toolchains if each.test)
        steps = [step for each in tested for step in (each.install, each.prefix + each.test)]
    return " && ".join(filter(None, steps))


def _own_target(project: Project) -> str:
    for program, (names, heading) in _TASK_RUNNERS.items():
        text = project.text(project.first(*names))
        for target in ("test", "check"):
            found = re.search(heading.format(target) + _RECIPE, text, re.MULTILINE)
            if found and not WATCHES.search(found["recipe"]):
                return f"{program} {target}"
    return ""
