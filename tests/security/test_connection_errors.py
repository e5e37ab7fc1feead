"""A failed connection is reported in one line that names the cause."""

import socket

import pytest

NO_CLIENT_CERTIFICATE = dict.fromkeys(["ssl_certfile", "ssl_keyfile", "ssl_password"])
# A starting broker also closes connections, so these cases retry until the timeout.
SHORT_TIMEOUT = {"bootstrap_timeout_ms": 800}


def replace_address(section, address):
    return section | {"bootstrap_servers": address}


# Each case has a function that builds the `kafka` section, then the exit status and the message.
COMMON_CASES = {
    "wrong password": (
        lambda broker, _: broker.build_kafka_section("TLSLOGIN", sasl_plain_password="hunter2?"),
        (1, "refused the SCRAM-SHA-256 login"),
    ),
    "untrusted": (
        lambda broker, untrusted_certificates: broker.build_kafka_section(
            "TLS", ssl_cafile=untrusted_certificates.ca
        ),
        (1, "its certificate is not trusted"),
    ),
    "wrong host": (
        lambda broker, _: replace_address(
            broker.build_kafka_section("TLS"),
            broker.addresses["TLS"].replace("127.0.0.1", "localhost"),
        ),
        (1, "its certificate is for another host"),
    ),
    "no client certificate": (
        lambda broker, _: broker.build_kafka_section("MUTUAL", **NO_CLIENT_CERTIFICATE),
        (1, "needs a client certificate"),
    ),
    "missing file": (
        lambda broker, _: broker.build_kafka_section("MUTUAL", ssl_keyfile="absent.key"),
        (2, "ssl_keyfile: cannot read absent.key: No such file"),
    ),
    "plaintext to TLS": (
        lambda broker, _: replace_address(
            broker.build_kafka_section("PLAINTEXT"), broker.addresses["TLS"]
        ),
        (1, "this port uses TLS"),
    ),
}
RARE_CASES = {
    "wrong PLAIN password": (
        lambda broker, _: broker.build_kafka_section(
            "LOGIN", "PLAIN", sasl_plain_password="hunter2?"
        ),
        (1, "refused the PLAIN login"),
    ),
    "mechanism not offered": (
        lambda broker, _: broker.build_kafka_section("LOGIN", "SCRAM-SHA-512"),
        (1, "does not offer the sasl_mechanism SCRAM-SHA-512"),
    ),
    "private authority": (
        lambda broker, _: broker.build_kafka_section("TLS", ssl_cafile=None),
        (1, "in ssl_cafile"),
    ),
    "untrusted client certificate": (
        lambda broker, untrusted_certificates: broker.build_kafka_section(
            "MUTUAL", **untrusted_certificates.client_settings
        ),
        (1, "refused the client certificate"),
    ),
    "revoked": (
        lambda broker, _: broker.build_kafka_section(
            "TLS", ssl_crlfile=broker.certificates.revocation_list
        ),
        (1, "certificate revoked"),
    ),
    "wrong advertised host": (
        lambda broker, _: broker.build_kafka_section("MISNAMED"),
        (1, "Hostname mismatch"),
    ),
    "login to a port with none": (
        lambda broker, _: replace_address(broker.build_kafka_section("LOGIN"), broker.address),
        (1, "this port does not use SASL"),
    ),
    "no login": (
        lambda broker, _: replace_address(
            broker.build_kafka_section("PLAINTEXT", **SHORT_TIMEOUT), broker.addresses["LOGIN"]
        ),
        (1, "is security_protocol PLAINTEXT right"),
    ),
    "TLS to plaintext": (
        lambda broker, _: replace_address(
            broker.build_kafka_section("TLS", **SHORT_TIMEOUT), broker.address
        ),
        (1, "is security_protocol SSL right"),
    ),
}


@pytest.mark.parametrize(
    ("command_name", "case"),
    [(name, case) for case in COMMON_CASES for name in ("run", "check", "init")]
    + [("check", case) for case in RARE_CASES],
)
def test_the_cause_is_named(
    secure_broker, untrusted_certificates, deployment, run_command, command_name, case
):
    build_section, (status, cause) = (COMMON_CASES | RARE_CASES)[case]
    deployment.settings["kafka"] = build_section(secure_broker, untrusted_certificates)
    if command_name == "run":
        log = deployment.run_until_caught_up(status).log
    else:
        actual_status, _, log = run_command(command_name, deployment.settings)
        assert actual_status == status
    (line,) = log.splitlines()
    assert cause in line
    assert "hunter2" not in line


def test_a_handshake_with_no_response_times_out(secure_broker, deployment, run_command):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        section = secure_broker.build_kafka_section("TLS", **SHORT_TIMEOUT)
        deployment.settings["kafka"] = replace_address(
            section, f"127.0.0.1:{unresponsive_server.getsockname()[1]}"
        )
        status, _, log = run_command("check", deployment.settings)
    assert (status, log.endswith("no response\n")) == (1, True)


def test_a_rejecting_bootstrap_server_is_skipped(secure_broker, deployment, run_command):
    valid_address = secure_broker.addresses["TLS"]
    rejecting_addresses = [
        valid_address.replace("127.0.0.1", "localhost"),
        secure_broker.addresses["MUTUAL"],
    ]
    deployment.settings["kafka"] = replace_address(
        secure_broker.build_kafka_section("TLS"), [*rejecting_addresses, valid_address]
    )
    assert [run_command("check", deployment.settings)[0] for _ in range(20)] == [0] * 20
