"""Models at Amazon Bedrock and Google's Vertex AI, which several programs can use."""

from collections.abc import Mapping
from pathlib import Path

from sortie_engine.runner.agents.needs.builder import Builder
from sortie_engine.runner.sandbox.needs import Login

LOGIN = Login("unknown", "it uses a cloud account, which only a request to the model would prove")
GOOGLE_TOKENS = "https://oauth2.googleapis.com"
_GOOGLE_LOGIN = ".config/gcloud/application_default_credentials.json"


def bedrock(needs: Builder, env: Mapping[str, str], base_url: str = "") -> tuple[str, ...]:
    """Returns the model's endpoints. An access key signs each request, so it cannot stay out."""
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    own = base_url or env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    hosts = "bedrock-runtime.{}.amazonaws.com", "bedrock.{}.amazonaws.com"
    hosts_here = (
        f"https://{host.format(region)}" for host in (*hosts, "bedrock-mantle.{}.api.aws")
    )
    needs.reach(*(endpoints := (own,) if own else tuple(hosts_here)))
    needs.key(env.get("AWS_BEARER_TOKEN_BEDROCK"), *endpoints)
    needs.wanted_inside |= {env.get(n, "") for n in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")}
    return endpoints


def vertex_url(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{'' if region in ('', 'global') else f'{region}-'}aiplatform.googleapis.com"


def google_login(needs: Builder, env: Mapping[str, str]) -> None:
    """Google's library makes its tokens from this file, so it cannot stay out."""
    named = env.get("GOOGLE_APPLICATION_CREDENTIALS")
    needs.read[_GOOGLE_LOGIN] = Path(named or needs.home / _GOOGLE_LOGIN)
    needs.env["GOOGLE_APPLICATION_CREDENTIALS"] = None
    needs.reach(GOOGLE_TOKENS)
