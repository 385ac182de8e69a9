"""Creates the topics and ACLs of the rights table."""

from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from kafka.errors import InvalidReplicationFactorError, KafkaError

from execcritic.bus import connection
from execcritic.bus.topics import TOPICS, USERS, group_of
from execcritic.errors import InputError, OperationalError
from execcritic.settings import KafkaSettings

_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1"}
# One node has no replica to fall back on, so it syncs each write.
SINGLE_NODE_CONFIG = {**_FOR_EVER, "flush.messages": "1"}


def topic_config(replicas: int) -> dict[str, str]:
    """Returns a topic's settings.

    Events never expire, and a write is acknowledged once a majority of its replicas hold it.
    """
    return (
        SINGLE_NODE_CONFIG if replicas == 1 else {**_FOR_EVER, "min.insync.replicas": str(replicas // 2 + 1)}
    )


def provision(admin: KafkaAdminClient, partitions: int, replicas: int = 1) -> list[str]:
    """Returns the topics that it made. ACLs come first, so a service that sees its topics can use them."""
    shapes = {topic.name: (1 if topic.table else partitions, replicas) for topic in TOPICS}
    existing = sorted(set(admin.list_topics()) & shapes.keys())
    for found in admin.describe_topics(existing) if existing else ():
        name, shape = found["name"], (len(found["partitions"]), len(found["partitions"][0]["replica_nodes"]))
        if shape != shapes[name]:
            raise InputError(
                f"the topic {name} has {shape[0]} partitions and {shape[1]} replicas. Give those numbers: "
                "another count of partitions would split the episodes that it holds."
            )

    acls = [_allow(user, ACLOperation.READ, ResourceType.GROUP, group_of(user)) for user in USERS]
    for topic in TOPICS:
        acls += [_allow(user, ACLOperation.WRITE, ResourceType.TOPIC, topic.name) for user in topic.writers]
        acls += [_allow(user, ACLOperation.READ, ResourceType.TOPIC, topic.name) for user in topic.readers]
    if failed := admin.create_acls(acls)["failed"]:
        raise OperationalError(
            f"Kafka refused {len(failed)} ACLs: {failed[0].__name__}. Use a login that may create them."
        )

    wanted = {
        name: {"num_partitions": count, "replication_factor": replicas, "configs": topic_config(replicas)}
        for name, (count, _) in shapes.items()
        if name not in existing
    }
    if wanted:
        admin.create_topics(wanted, wait_for_metadata=True)
    return list(wanted)


def provision_cluster(settings: KafkaSettings, partitions: int, replicas: int) -> list[str]:
    """Waits for a broker that is still starting, as a service does."""
    connection.await_topics(settings, ())
    try:
        with connection.admin(settings) as admin:
            return provision(admin, partitions, replicas)
    except InvalidReplicationFactorError:
        raise InputError(f"Kafka has fewer than {replicas} brokers. Lower --replicas.") from None
    except KafkaError as error:
        raise OperationalError(
            f"Kafka refused {settings.user}: {error}. Use a login that may create topics and ACLs."
        ) from None


def _allow(user: str, operation: ACLOperation, kind: ResourceType, name: str) -> ACL:
    return ACL(f"User:{user}", "*", operation, ACLPermissionType.ALLOW, ResourcePattern(kind, name))
