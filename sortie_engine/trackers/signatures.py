"""Verifies and reads webhook bodies."""

import base64
import binascii
import hmac
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from sortie_engine.trackers import Json

_SKEW_MAX_S = 300
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]")


def is_signed(signature: str, payload: bytes, secret: str, *, prefix: str = "") -> bool:
    """Whether the signature is the prefix followed by the payload's HMAC-SHA256 in hex."""
    expected = prefix + hmac.digest(secret.encode(), payload, "sha256").hex()
    return is_equal(signature, expected)


def is_equal(given: str, secret: str) -> bool:
    """Compares in constant time, so that timing reveals nothing about the secret."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def standard_key(secret: str) -> bytes:
    """The key in a Standard Webhooks secret; empty if it is not one."""
    prefix, _, encoded = secret.partition("_")
    try:
        return base64.b64decode(encoded.encode(), validate=True) if prefix == "whsec" else b""
    except binascii.Error:
        return b""


def is_standard_signed(headers: Mapping[str, str], body: bytes, key: bytes, now_s: float) -> bool:
    """Verifies a signature as https://www.standardwebhooks.com defines it.

    It also covers the delivery's id and time, so an old delivery cannot be replayed.
    """
    sent = headers.get("webhook-timestamp", "")
    if not (sent.isdecimal() and len(sent) < 20 and abs(now_s - int(sent)) <= _SKEW_MAX_S):
        return False
    signed = f"{headers.get('webhook-id', '')}.{sent}.".encode(errors="replace") + body
    expected = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    return any(is_equal(given, expected) for given in headers.get("webhook-signature", "").split())


def json_part(headers: Mapping[str, str], body: bytes) -> bytes:
    """The JSON of a delivery: the body itself, or its field `payload` if it is a form."""
    if "x-www-form-urlencoded" not in headers.get("content-type", "") or body.startswith(b"{"):
        return body
    field = (b"&" + body).partition(b"&payload=")[2].partition(b"&")[0]
    return unquote_to_bytes(field.replace(b"+", b" "))


def parse_json(data: bytes) -> Any:
    """Parses JSON from outside, or raises ValueError.

    Lone surrogates, as in text that was cut inside a character, are replaced, because they could
    not be stored.
    """
    try:
        value = json.loads(data)
        if _SURROGATE.search(data):
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def json_object(data: bytes) -> Json:
    """Parses JSON that must be an object, or raises ValueError."""
    if not isinstance(value := parse_json(data), dict):
        raise ValueError("it is not an object")
    return value
