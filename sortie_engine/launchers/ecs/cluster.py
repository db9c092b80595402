"""The calls to ECS, with each failure sorted into Busy (try again) or LaunchError (do not)."""

import re
from dataclasses import dataclass
from typing import Any

from sortie_engine import aws
from sortie_engine.control.ports.launcher import LaunchError

Json = dict[str, Any]

_CALL_S = 8
_DESCRIBED_AT_ONCE = 100
# Throttles and quotas also arrive as InvalidParameterException, told apart only by their text.
_TRANSIENT = re.compile(
    r"throttl|rate exceeded|limit ?exceeded|reached the limit|capacity is unavailable"
    r"|no container instances|ServerException|ServiceUnavailable",
    re.IGNORECASE,
)


class Busy(Exception):
    """ECS is throttling or unavailable, so try again later. The call may have taken effect."""


class NoRoom(Busy):
    """ECS took the request and placed no task."""


@dataclass(frozen=True, slots=True)
class Cluster:
    """An ECS cluster, with the task definition and the network that runners use in it."""

    name: str
    definition: str  # The task definition's ARN. It changes with the image.
    capacity: str
    subnets: tuple[str, ...]
    security_groups: tuple[str, ...]
    has_public_ip: bool

    async def _call(self, operation: str, **request: Any) -> Any:
        try:
            call = getattr(aws.client("ecs", _CALL_S), operation)
            return await aws.in_thread(call, cluster=self.name, **request)
        except aws.FAULTS as fault:
            said = aws.answer(fault)
            if earlier := said.get("resourceIds"):  # The client token has a task already.
                return {"tasks": [{"taskArn": earlier[0]}]}
            status = said.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            kind = Busy if status >= 500 or _TRANSIENT.search(str(fault)) else LaunchError
            raise kind(f"ECS: {fault}") from None

    async def run(self, started_by: str, client_token: str, variables: dict[str, str]) -> str:
        """Starts a task and returns its ARN. The same client token gives the same task."""
        network = {
            "subnets": self.subnets,
            "securityGroups": self.security_groups,
            "assignPublicIp": "ENABLED" if self.has_public_ip else "DISABLED",
        }
        environment = [{"name": name, "value": value} for name, value in variables.items()]
        where: Json = {"launchType": self.capacity.upper()}
        if self.capacity == "spot":  # The default weight is 0, which places no task.
            spot = {"capacityProvider": "FARGATE_SPOT", "weight": 1}
            where = {"capacityProviderStrategy": [spot]}
        answer = await self._call(
            "run_task",
            taskDefinition=self.definition,
            startedBy=started_by,
            clientToken=client_token,
            networkConfiguration={"awsvpcConfiguration": network},
            overrides={"containerOverrides": [{"name": "runner", "environment": environment}]},
            **where,
        )
        if not answer.get("tasks"):
            reasons = (failure.get("reason", "") for failure in answer.get("failures", ()))
            raise NoRoom(f"ECS placed no task: {'; '.join(reasons)}")
        return str(answer["tasks"][0]["taskArn"])

    async def describe(self, arns: list[str]) -> list[Json]:
        """The tasks with these ARNs. ECS leaves out one that is very new, or stopped long ago."""
        tasks: list[Json] = []
        for start in range(0, len(arns), _DESCRIBED_AT_ONCE):
            some = arns[start : start + _DESCRIBED_AT_ONCE]
            tasks += (await self._call("describe_tasks", tasks=some))["tasks"]
        return tasks

    async def running(self) -> list[Json]:
        """Our tasks, of any revision, that have not been told to stop."""
        family = self.definition.rpartition("/")[2].partition(":")[0]
        page = await self._call("list_tasks", family=family)
        arns = page["taskArns"]
        while token := page.get("nextToken"):
            page = await self._call("list_tasks", family=family, nextToken=token)
            arns += page["taskArns"]
        return await self.describe(arns)

    async def stop(self, arn: str, reason: str) -> None:
        await self._call("stop_task", task=arn, reason=reason)
