"""Creates the topics and ACLs of the rights table."""

from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from execcritic.bus.topics import TOPICS, USERS, group_of
from execcritic.errors import OperationalError

# Events never expire. One node has no replica to fall back on, so it syncs each write.
SINGLE_NODE_CONFIG = {"retention.ms": "-1", "retention.bytes": "-1", "flush.messages": "1"}


def provision(admin: KafkaAdminClient, partitions: int) -> None:
    """ACLs come first, so a service that sees its topics can use them."""
    acls = [_allow(user, ACLOperation.READ, ResourceType.GROUP, group_of(user)) for user in USERS]
    for topic in TOPICS:
        acls += [_allow(user, ACLOperation.WRITE, ResourceType.TOPIC, topic.name) for user in topic.writers]
        acls += [_allow(user, ACLOperation.READ, ResourceType.TOPIC, topic.name) for user in topic.readers]
    if failed := admin.create_acls(acls)["failed"]:
        raise OperationalError(f"Kafka refused {len(failed)} ACLs: {failed[0].__name__}")

    existing = set(admin.list_topics())
    wanted = {
        topic.name: {
            "num_partitions": 1 if topic.table else partitions,
            "replication_factor": 1,
            "configs": SINGLE_NODE_CONFIG,
        }
        for topic in TOPICS
        if topic.name not in existing
    }
    if wanted:
        admin.create_topics(wanted, wait_for_metadata=True)


def _allow(user: str, operation: ACLOperation, kind: ResourceType, name: str) -> ACL:
    return ACL(f"User:{user}", "*", operation, ACLPermissionType.ALLOW, ResourcePattern(kind, name))
