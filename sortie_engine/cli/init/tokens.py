"""Says whose token a workflow should be given, and with which rights."""

from collections.abc import Sequence

from sortie_engine.control.ports.rights import Need


def advice(kind: str, needs: Sequence[Need]) -> str:
    has_code = "push" in needs
    match kind:
        case "github" if "read checks" in needs:
            rights = (
                "write access to the repository. Make it a classic token with the scope repo, since"
                " a fine-grained one cannot read checks. An App needs no token: see --github-app"
            )
        case "github":
            rights = (
                "write access to the repository. It needs the scope repo, or if it is fine-grained,"
                f" write access to Issues{' and Contents' * has_code}"
            )
        case "gitlab":
            rights = f"the role {'Developer' if has_code else 'Reporter'}. It needs the scope api"
        case "gitea":
            rights = (
                "administrator's access to the repository, since Gitea tells nobody else who its"
                " members are. It needs the scopes write:issue, read:user and"
                f" {'write' if has_code else 'read'}:repository"
            )
        case "jira":
            rights = (
                "Browse Projects, Edit Issues, Transition Issues, Add Comments and "
                "Edit Own Comments"
                + ", and Create Issues and Link Issues" * ("file issues" in needs)
                + ". A scoped token needs read:jira-work, write:jira-work and read:jira-user"
            )
        case "linear":
            rights = "membership of the team. The key needs the permissions Read and Write"
        case _:
            rights = f"the rights to: {', '.join(needs)}"
    why = " (so that you can review its pull requests)" if "open pull requests" in needs else ""
    return f"It should be that of an account made for Sortie{why}, with {rights}."
