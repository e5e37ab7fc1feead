"""Commands and fetches work over each security protocol."""

import random
import shutil
import time
from contextlib import closing

import pytest

from streamreg.config.kafka import KafkaConfig
from streamreg.config.security import create_tls_context
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.core.messages import TopicPartition
from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_sample_messages
from tests.support.secure_broker import PASSWORD, SASL_SESSION_SECONDS

SECURITY_MODES = [
    ("TLS",),
    ("MUTUAL",),
    ("LOGIN", "PLAIN"),
    ("TLSLOGIN", "SCRAM-SHA-256"),
    ("TLSLOGIN", "SCRAM-SHA-512"),
]


@pytest.mark.parametrize("security_mode", SECURITY_MODES, ids="-".join)
def test_run_check_and_init(secure_broker, deployment, run_command, security_mode):
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.settings["kafka"] = secure_broker.build_kafka_section(*security_mode)
    status, output, _ = run_command("init", deployment.settings)
    assert (status, "y ~ x" in output) == (0, True)
    status, output, _ = run_command("check", deployment.settings)
    assert (status, "In all: 5 read" in output) == (0, True)
    if "SCRAM-SHA-256" not in security_mode:  # The tests of ACLs run the service with that.
        assert "hunter2" not in deployment.run_until_caught_up().log
        assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])


def test_multi_megabyte_fetches_arrive_intact_over_tls(secure_broker, deployment):
    rng = random.Random(1)
    sent = {p: [rng.randbytes(rng.randrange(200_000)) for _ in range(80)] for p in range(3)}
    for partition, values in sent.items():
        deployment.send_messages(values, partition=partition)
    received, max_batch_bytes = {partition: [] for partition in sent}, 0
    with closing(
        BatchConsumer(KafkaConfig(**secure_broker.build_kafka_section("MUTUAL")))
    ) as consumer:
        consumer.assign(
            {TopicPartition(deployment.input_topic, partition): 0 for partition in sent}
        )

        def poll_and_check_complete():
            nonlocal max_batch_bytes
            for batch in consumer.poll(0.5):
                values = [batch.values.get_bytes(row) for row in range(batch.size)]
                received[batch.partition_ranges[0].topic_partition.partition] += values
                max_batch_bytes = max(max_batch_bytes, sum(map(len, values)))
            return all(len(received[partition]) >= len(sent[partition]) for partition in sent)

        wait_until(poll_and_check_complete)
    assert received == sent
    assert max_batch_bytes > 2**20


def test_a_renewed_certificate_is_used_without_a_restart(
    secure_broker, untrusted_certificates, tmp_path
):
    ca_path = shutil.copy(untrusted_certificates.ca, tmp_path)
    config = KafkaConfig(**secure_broker.build_kafka_section("TLS", ssl_cafile=ca_path))
    shutil.copy(secure_broker.certificates.ca, ca_path)
    with KafkaAdmin(config) as admin:
        assert admin.describe_topics(["absent"]) == {}


def test_the_host_name_check_can_be_turned_off(secure_broker, deployment, run_command):
    deployment.settings["kafka"] = secure_broker.build_kafka_section(
        "MISNAMED", ssl_check_hostname=False
    )
    assert run_command("check", deployment.settings)[0] == 0


def test_a_sasl_session_is_reauthenticated_before_it_expires(secure_broker):
    with KafkaAdmin(
        KafkaConfig(**secure_broker.build_kafka_section("LOGIN", sasl_plain_password=PASSWORD))
    ) as admin:
        assert admin.describe_topics(["absent"]) == {}
        time.sleep(1.2 * SASL_SESSION_SECONDS)
        assert admin.describe_topics(["absent"]) == {}


def test_a_changed_password_stops_the_service(secure_broker, deployment):
    user = deployment.name
    secure_broker.set_password(user)
    resource_types = ("Topic", "Group", "TransactionalId")
    secure_broker.grant_acls(
        user, [("All", resource_type, f"{user}*") for resource_type in resource_types]
    )
    deployment.settings["kafka"] = secure_broker.build_kafka_section("LOGIN", user=user)
    instance = deployment.start().wait_for_phase()
    secure_broker.set_password(user, "another")
    assert instance.process.wait(60) == 1
    assert "login" in instance.log.splitlines()[-1]
    assert "Traceback" not in instance.log


def test_ssl_ciphers_restricts_the_tls_1_2_ciphers():
    ciphers = create_tls_context(
        {"ssl_ciphers": (cipher_name := "ECDHE-RSA-AES256-GCM-SHA384")}
    ).get_ciphers()
    assert [cipher["name"] for cipher in ciphers if cipher["protocol"] != "TLSv1.3"] == [
        cipher_name
    ]
