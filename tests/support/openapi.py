"""Checks Sortie's requests and the GitHub fake's answers against GitHub's descriptions."""

import json
from functools import lru_cache

from jsonschema import Draft7Validator

from tests.support.parts import part


def _as_json_schema(node):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if node.get("nullable") is not True:
        return node
    return {"anyOf": [{"type": "null"}, {k: v for k, v in node.items() if k != "nullable"}]}


@lru_cache(1)  # Each takes some 50 MB.
def _description(server_version):
    path = part("GitHub's OpenAPI description")
    path = path.with_name(f"ghes-{server_version}.json") if server_version else path
    return json.loads(path.read_text(encoding="utf-8"), object_hook=_as_json_schema)


def _validate(value, holder, description):
    schema = holder["content"]["application/json"]["schema"]
    validator = Draft7Validator(schema | {"components": description["components"]})
    # An error's own text would hold the whole description.
    faults = [f"{e.json_path}: {e.message[-300:]}" for e in validator.iter_errors(value)]
    assert not faults, faults


def _resolved(node, description):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = description["components"][kind][name]
    return node


def assert_answers_fit(exchanges, server_version=None):
    """Checks each request that succeeded, too."""
    description, checked = _description(server_version), 0
    for exchange in exchanges:
        if exchange.template in ("", "/graphql") or exchange.status >= 300:
            continue
        operation = description["paths"][exchange.template][exchange.method.lower()]
        known = {_resolved(each, description)["name"] for each in operation.get("parameters", ())}
        assert set(exchange.request.query) <= known, exchange.path
        if (body := exchange.request.body) is not None:
            if (
                "in_reply_to" in body
            ):  # The text says that a reply needs neither; the schema cannot.
                body = body | {"commit_id": "", "path": ""}
            _validate(body, operation["requestBody"], description)
        if "content" not in (response := operation["responses"][str(exchange.status)]):
            assert exchange.body is None
            continue
        _validate(exchange.body, response, description)
        checked += 1
    assert checked


def _without_required(node):
    """Without their required fields, the choices of a `oneOf` no longer exclude each other."""
    kept = {k: v for k, v in node.items() if k != "required" or not isinstance(v, list)}
    return {"anyOf" if k == "oneOf" else k: v for k, v in kept.items()}


@lru_cache(1)
def _webhooks(server_version):
    name = f"ghes-{server_version}" if server_version else "api.github.com"
    text = (part("GitHub's webhook descriptions") / f"{name}.json").read_text(encoding="utf-8")
    return json.loads(text, object_hook=_without_required)


def repository_events(server_version=None):
    """The events that a repository's hook can ask for."""
    about = (each["post"]["x-github"] for each in _webhooks(server_version)["webhooks"].values())
    return {
        each["subcategory"].replace("-", "_")
        for each in about
        if "repository" in each.get("supported-webhook-types", ())
    }


def assert_delivery_fits(event, payload):
    """The fake sends only a part of what GitHub does, and that part must be GitHub's."""
    description = _webhooks(None)
    name = "-".join(filter(None, (event, payload.get("action")))).replace("_", "-")
    body = description["webhooks"][name]["post"]["requestBody"]
    schema = _resolved(body["content"]["application/json"]["schema"], description)
    assert set(payload) <= set(schema["properties"]), name
    _validate(payload, body, description)
