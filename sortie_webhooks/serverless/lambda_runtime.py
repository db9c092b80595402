"""What one Lambda process sets up once: the workflows, their secrets, the store, the launcher."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from sortie_engine import assembly, aws, logs
from sortie_engine.control.context import Runtime, WorkflowContext
from sortie_engine.deploy.release import MANIFEST, PACKAGE, Manifest, Vault, load_released
from sortie_engine.launchers.choice import ByHost
from sortie_engine.launchers.ecs.cluster import Cluster
from sortie_engine.launchers.ecs.launcher import EcsLauncher
from sortie_engine.launchers.ecs.task_records import TaskRecords
from sortie_engine.launchers.ssh import SshLauncher
from sortie_engine.protocol import decode
from sortie_engine.stores.blobs import Bucket
from sortie_engine.stores.dynamodb import DynamoStore
from sortie_engine.workflow.settings.aws import Ecs
from sortie_webhooks.meters import CloudWatch
from sortie_webhooks.serverless.sqs_waker import SqsWaker


@dataclass(frozen=True, slots=True)
class LambdaRuntime:
    runtime: Runtime
    waker: SqsWaker
    ecs: EcsLauncher
    settings: Ecs
    bucket: Bucket
    vault: Vault

    async def is_live(self, workflow: str, issue_id: str, run_id: str) -> bool:
        context = self.runtime.contexts.get(workflow)
        lease = (await context.tables.record(issue_id)).lease if context else None
        return lease is not None and lease.id == run_id


@cache
def loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process. Mangum uses the current one, and so do our clients."""
    asyncio.set_event_loop(made := asyncio.new_event_loop())
    return made


@cache
def lambda_runtime() -> LambdaRuntime:
    return loop().run_until_complete(_open(os.environ))


async def _open(stack: Mapping[str, str]) -> LambdaRuntime:
    folder, clock = Path(str(resources.files(PACKAGE))), assembly.wall_clock
    manifest = decode(Manifest, (folder / MANIFEST).read_bytes())
    bucket, settings = Bucket(stack["STACK_BUCKET"]), manifest.ecs
    store, url = DynamoStore(stack["STACK_TABLE"], bucket), stack.get("STACK_URL", "").rstrip("/")
    signer, (stored, *values) = await asyncio.gather(
        assembly.signer_of(store),
        asyncio.gather(
            _secret(stack["STACK_SECRET"], VersionId=stack["STACK_SECRET_VERSION"]),
            *map(_secret, settings.secrets.values()),
        ),
    )
    vault = decode(Vault, stored)
    # Not the process's own variables: those hold the function's AWS credentials.
    environ = vault.variables | dict(zip(settings.secrets, values, strict=True))
    workflows = [
        load_released(folder / w.path, w.uses_ecs, environ, url) for w in manifest.workflows
    ]
    cluster = Cluster(  # Only the worker is told of it, and only the worker starts runners.
        stack.get("STACK_CLUSTER", ""),
        stack.get("STACK_TASK_DEFINITION", ""),
        settings.capacity,
        tuple(stack.get("STACK_SUBNETS", "").split(",")),
        tuple(stack.get("STACK_SECURITY_GROUPS", "").split(",")),
        settings.public_ip or not settings.subnets,
    )
    ecs = EcsLauncher(cluster, TaskRecords(store), signer, url, settings.warm, clock)
    waker = SqsWaker(stack["STACK_QUEUE"], clock)
    contexts: dict[str, WorkflowContext] = {}
    launcher = ByHost(ecs, SshLauncher(store, contexts, url))
    runtime = Runtime(store, launcher, waker, signer, clock, contexts, meter=CloudWatch())
    first, *_ = [assembly.add_workflow(workflow, runtime) for workflow in workflows]
    logs.configure(first.workflow.config.logging.level, True, first.mask)
    return LambdaRuntime(runtime, waker, ecs, settings, bucket, vault)


async def _secret(arn: str, **version: str) -> str:
    read = aws.client("secretsmanager").get_secret_value
    return str((await aws.in_thread(read, SecretId=arn, **version))["SecretString"])
