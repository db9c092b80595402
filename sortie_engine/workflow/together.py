"""Checks on workflows that one service is to serve together."""

from collections.abc import Sequence

from sortie_engine.workflow.model import Workflow


def clash(workflow: Workflow, earlier: Sequence[Workflow]) -> str:
    """Why the workflow cannot be served with the earlier ones. Empty if it can.

    Names must differ, and all must use the store of the first.
    """
    for other in earlier:
        if other.name == workflow.name:
            return (
                f'{workflow.path} and {other.path} are both named "{other.name}". Set name in one.'
            )
    first = earlier[0] if earlier else workflow
    has_own_file = bool(workflow.config.db_path) or workflow.db_path.exists()
    if has_own_file and workflow.db_path.resolve() != first.db_path.resolve():
        return (
            f"{workflow.path} has another database than {first.path}. Give both the same db_path."
        )
    if "store" in workflow.config.model_fields_set and workflow.config.store != first.config.store:
        return f"{workflow.path} has another store than {first.path}. Give both the same."
    return ""
