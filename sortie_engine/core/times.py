"""Times and durations, all in milliseconds."""

from datetime import UTC, datetime

Millis = int
SECOND: Millis = 1000
MINUTE: Millis = 60 * SECOND
HOUR: Millis = 60 * MINUTE
DAY: Millis = 24 * HOUR


def moment(at: Millis) -> datetime:
    return datetime.fromtimestamp(at / SECOND, UTC)


def rfc3339(at: Millis) -> str:
    return moment(at).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> Millis:
    """The time that an ISO 8601 text means, or 0 for anything that is not one."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return 0
    return int(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * SECOND)


def duration_text(duration: Millis) -> str:
    """As Go writes it: 41s, 1m0s, 2h5m0s."""
    minutes, seconds = divmod(max(0, duration) // SECOND, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"


def backoff(failures: int, *, first: Millis, longest: Millis) -> Millis:
    """The wait after that many failures in a row. It doubles with each."""
    return min(first << min(max(failures - 1, 0), 40), longest)
