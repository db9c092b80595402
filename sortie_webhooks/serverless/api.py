"""The function behind the URL: webhooks, runners and operators. It starts nothing itself."""

import base64
import json
import re
import secrets
from collections.abc import Callable
from functools import cache
from typing import Any

from fastapi import FastAPI
from mangum import Mangum

from sortie_engine import protocol
from sortie_engine.task_protocol import PARCEL_HEADER
from sortie_webhooks.app import public_app, runner_app, webhook_app
from sortie_webhooks.serverless import task_api
from sortie_webhooks.serverless.site import loop, site
from sortie_webhooks.service import Service

Json = dict[str, Any]

_ANSWER_MAX_BYTES = 6_000_000  # What Lambda carries, as JSON.


def _task_app(service: Service) -> FastAPI:
    return runner_app(service, task_api.routes(site()))


_APPS = {"webhooks": webhook_app, "runner": _task_app}  # By the path's first part.


@cache
def _app(build: Callable[[Service], FastAPI]) -> Mangum:
    runtime, token = site().runtime, site().vault.operator_token
    service = Service(runtime, runtime.clock(), token, False, orders_wait=0)
    return Mangum(build(service), lifespan="off")


def handle(event: Json, invocation: Any) -> Json:
    app = _app(_APPS.get(event["rawPath"].lstrip("/").partition("/")[0], public_app))
    if event["rawPath"].startswith(protocol.PREFIX):
        event = _with_parcel(event)
        for context in site().runtime.contexts.values():  # The sweep does this, but elsewhere.
            loop().run_until_complete(context.prices.refresh(context.workflow, context.clock()))
    try:
        return _as_parcel(app(event, invocation))
    finally:
        site().agenda.hand_over()


def _with_parcel(event: Json) -> Json:
    """Fetches a body that was too large to send."""
    name = event["headers"].get(PARCEL_HEADER, "")
    token = event["headers"].get("authorization", "").rpartition(" ")[2]
    if not (re.fullmatch("[0-9a-f]{32}", name) and site().runtime.signer.verify("run", token)):
        return event
    body = base64.b64encode(site().bucket.read(task_api.PARCELS + name)).decode()
    return event | {"body": body, "isBase64Encoded": True}


def _as_parcel(answer: Json) -> Json:
    """Redirects to an answer that is too large to return."""
    if len(json.dumps(answer)) <= _ANSWER_MAX_BYTES:
        return answer
    name, body = task_api.PARCELS + secrets.token_hex(16), answer["body"].encode()
    site().bucket.write(name, base64.b64decode(body) if answer["isBase64Encoded"] else body)
    return {"statusCode": 303, "headers": {"location": site().bucket.link("get", name)}}
