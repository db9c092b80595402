"""The parameters of the operations."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sortie_engine.core.times import DAY, HOUR, MINUTE, Millis, parse_time
from sortie_engine.operations.answers.common import ListOrAttention

_END_OF_TIME = parse_time("9999-12-31T23:59:59.999Z")
_AGE = re.compile(r"([0-9]{1,5})([mhd])")


def _is_time(text: str) -> str:
    if text and not _AGE.fullmatch(text) and not 0 < parse_time(text) < _END_OF_TIME:
        raise ValueError("must be a date, an RFC 3339 time, or an age such as 24h")
    return text


def time_meant(text: str, now: Millis) -> Millis | None:
    if age := _AGE.fullmatch(text):
        return max(now - int(age[1]) * {"m": MINUTE, "h": HOUR, "d": DAY}[age[2]], 0)
    return parse_time(text) if text else None


Word = Annotated[str, Field(max_length=300)]
Time = Annotated[Word, AfterValidator(_is_time)]


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    workflow: Word = ""


class Paged(Query):
    cursor: Annotated[str, Field(max_length=500)] = ""
    limit: Annotated[int, Field(ge=1, le=200)] = 50


class Span(Query):
    since: Time = ""
    until: Time = ""


class Named(Query):
    identifier: Word


class Listing(Paged):
    list: ListOrAttention


class ByIssue(Paged):
    issue: Word = ""


class RunsQuery(ByIssue, Span):
    ended_since: Time = ""
    ended_until: Time = ""
    issue_id: Word = ""
    rule: Word = ""
    status: Word = ""
    stage: Word = ""


class GroupsQuery(ByIssue):
    q: Word = ""
    rule: Word = ""
    status: Word = ""
    stage: Word = ""
    limit: Annotated[int, Field(ge=1, le=50)] = 20


class EventsQuery(Query):
    dispatch_id: Word
    after: Annotated[int, Field(ge=0, le=2**48)] = 0


class Reaction(Named):
    kind: Word


class Item(Query):
    id: Word
