"""What an admin client has learned about the cluster.

The public methods fail on some brokers: `describe_cluster` before Kafka 3.7, and `api_versions` on
one that has vendor-specific requests.
"""

from typing import Any


def clear_coordinator_cache(admin_client: Any) -> None:
    """kafka-python never does, so its group requests fail for good once a coordinator moves."""
    admin_client._manager.cluster._coordinators.clear()


def get_broker_count(admin_client: Any) -> int:
    return len(admin_client._manager.cluster.brokers())


def get_cluster_id(admin_client: Any) -> str | None:
    cluster_id: str | None = admin_client._manager.cluster.cluster_id
    return cluster_id


def supports_request(admin_client: Any, request_class: Any) -> bool:
    return request_class.API_KEY in admin_client._manager.broker_version_data.api_versions
