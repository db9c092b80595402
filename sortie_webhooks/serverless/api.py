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
from sortie_engine.task_protocol import LARGE_BODY_HEADER
from sortie_webhooks.app import public_app, runner_app, webhook_app
from sortie_webhooks.serverless import task_api
from sortie_webhooks.serverless.lambda_runtime import lambda_runtime, loop
from sortie_webhooks.service import Service

Json = dict[str, Any]

_ANSWER_MAX_BYTES = 6_000_000  # What Lambda carries, as JSON.


def _task_app(service: Service) -> FastAPI:
    return runner_app(service, task_api.routes(lambda_runtime()))


_APPS = {"webhooks": webhook_app, "runner": _task_app}  # By the path's first part.


@cache
def _app(build: Callable[[Service], FastAPI]) -> Mangum:
    runtime, token = lambda_runtime().runtime, lambda_runtime().vault.operator_token
    service = Service(runtime, runtime.clock(), token, False, orders_wait=0)
    return Mangum(build(service), lifespan="off")


def handle(event: Json, lambda_context: Any) -> Json:
    app = _app(_APPS.get(event["rawPath"].lstrip("/").partition("/")[0], public_app))
    if event["rawPath"].startswith(protocol.PREFIX):
        event = _fetch_large_body(event)
        for (
            context
        ) in lambda_runtime().runtime.contexts.values():  # The sweep does this, but elsewhere.
            loop().run_until_complete(context.prices.refresh(context.workflow, context.clock()))
    try:
        return _redirect_if_large(app(event, lambda_context))
    finally:
        lambda_runtime().waker.flush()


def _fetch_large_body(event: Json) -> Json:
    """Fetches a body that was too large to send."""
    name = event["headers"].get(LARGE_BODY_HEADER, "")
    token = event["headers"].get("authorization", "").rpartition(" ")[2]
    if not (
        re.fullmatch("[0-9a-f]{32}", name) and lambda_runtime().runtime.signer.verify("run", token)
    ):
        return event
    body = base64.b64encode(lambda_runtime().bucket.read(task_api.LARGE_BODIES + name)).decode()
    return event | {"body": body, "isBase64Encoded": True}


def _redirect_if_large(answer: Json) -> Json:
    """Redirects to an answer that is too large to return."""
    if len(json.dumps(answer)) <= _ANSWER_MAX_BYTES:
        return answer
    name, body = task_api.LARGE_BODIES + secrets.token_hex(16), answer["body"].encode()
    lambda_runtime().bucket.write(
        name, base64.b64decode(body) if answer["isBase64Encoded"] else body
    )
    return {"statusCode": 303, "headers": {"location": lambda_runtime().bucket.link("get", name)}}
