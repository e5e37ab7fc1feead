"""A broker with a listener for each security protocol, ACLs and a topic policy."""

import contextlib
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from kafka import KafkaAdminClient, admin

from streamreg.tools.java import find_java, resolve_maven_classpath
from streamreg.tools.local_broker import KAFKA_VERSION, LocalBroker
from streamreg.tools.ports import reserve_port
from tests.support.cluster import SMALL_JVM_OPTIONS
from tests.support.deployment import wait_until

PASSWORD, KEY_PASSWORD = "hunter2 é:#${x}", "hunter2 of the key"
SASL_SESSION_SECONDS = 2  # lifetime of a SCRAM session on the LOGIN listener
_PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_PLAINTEXT",
    "TLSLOGIN": "SASL_SSL",
    "MISNAMED": "SSL",  # advertised under a name that the certificate lacks
}
_PLAIN_PASSWORD = PASSWORD.encode("unicode_escape").decode().replace("\\x", "\\u00")
_LOGIN_MODULES = {
    "plain": f'plain.PlainLoginModule required user_root="{_PLAIN_PASSWORD}"',
    "scram-sha-256": "scram.ScramLoginModule required",
    "scram-sha-512": "scram.ScramLoginModule required",
    "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="a"',
}


def _encode_private_key(certificate, password=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encryption = serialization.NoEncryption()
    if password:
        encryption = serialization.BestAvailableEncryption(password.encode())
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )


def _build_revocation_list(authority, certificate):
    issued = x509.load_pem_x509_certificate(certificate.cert_chain_pems[0].bytes())
    yesterday = datetime.now(UTC).replace(tzinfo=None) - timedelta(1)
    entry = x509.RevokedCertificateBuilder(issued.serial_number, yesterday).build()
    builder = x509.CertificateRevocationListBuilder(issued.issuer, yesterday)
    builder = builder.next_update(yesterday + timedelta(3)).add_revoked_certificate(entry)
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Certificates:
    """The file paths of a new CA and its certificates. The client's key is encrypted."""

    def __init__(self, directory):
        self.authority = trustme.CA()
        server = self.authority.issue_cert("127.0.0.1")
        client = self.authority.issue_cert("root.example", common_name="root")

        def write_file(name, content):
            (directory / name).write_bytes(content)
            return str(directory / name)

        self.ca = write_file("ca.pem", self.authority.cert_pem.bytes())
        self.server = write_file(
            "server.pem", _encode_private_key(server) + server.cert_chain_pems[0].bytes()
        )
        self.revocation_list = write_file(
            "revoked.pem", _build_revocation_list(self.authority, server)
        )
        self.certificate = write_file("client.pem", client.cert_chain_pems[0].bytes())
        self.key = write_file("client.key", _encode_private_key(client, KEY_PASSWORD))

    @property
    def client_settings(self):
        files = {"ssl_certfile": self.certificate, "ssl_keyfile": self.key}
        return files | {"ssl_password": KEY_PASSWORD}


class SecureBroker(LocalBroker):
    """`root` and anonymous clients are superusers."""

    def __init__(self, certificates, plugin_directory):
        _compile_topic_policy(plugin_directory)
        self.certificates = certificates
        self.addresses = {name: f"127.0.0.1:{reserve_port()}" for name in _PROTOCOLS}
        listeners = [f"{name}://{address}" for name, address in self.addresses.items()]
        advertised = [entry for entry in listeners if not entry.startswith("CONTROLLER")]
        settings = {
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(advertised).replace(
                "MISNAMED://127.0.0.1", "MISNAMED://localhost"
            ),
            "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(_LOGIN_MODULES).upper(),
            "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.login.scram-sha-256.connections.max.reauth.ms": SASL_SESSION_SECONDS
            * 1000,
            # With this set, a session ends when its token expires.
            "listener.name.tlslogin.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "create.topic.policy.class.name": "TopicPolicy",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
            "group.min.session.timeout.ms": "1000",
        }
        for mechanism, module in _LOGIN_MODULES.items():
            for listener in ("login", "tlslogin"):
                key = f"listener.name.{listener}.{mechanism}"
                settings[f"{key}.sasl.jaas.config"] = f"org.apache.kafka.common.security.{module};"
        port = int(self.addresses["PLAINTEXT"].split(":")[1])
        super().__init__(port, settings, SMALL_JVM_OPTIONS, plugin_directories=[plugin_directory])

    def build_kafka_section(self, listener, mechanism="SCRAM-SHA-256", user="root", **overrides):
        """Return the `kafka` section for `listener`. An override of None removes its key."""
        client = {"security_protocol": (protocol := _PROTOCOLS[listener])}
        if "SSL" in protocol:
            client["ssl_cafile"] = self.certificates.ca
        if listener == "MUTUAL":
            client |= self.certificates.client_settings
        if "SASL" in protocol:
            client |= {"sasl_mechanism": mechanism, "sasl_plain_username": user}
            client["sasl_plain_password"] = PASSWORD.replace("${", "$${")
        client = {key: value for key, value in (client | overrides).items() if value is not None}
        return {"bootstrap_servers": self.addresses[listener], "client": client}

    def set_password(self, user, password=PASSWORD):
        with self._open_admin_client() as client:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                change = admin.UserScramCredentialUpsertion(user, mechanism, password)
                assert client.alter_user_scram_credentials([change]) == {user: None}

    def grant_acls(self, user, grants):
        """Create ACLs from (operation, resource type, name). A name ending in `*` is a prefix."""
        acls = [_build_acl(f"User:{user}", *grant) for grant in grants]
        with self._open_admin_client() as client:
            assert not client.create_acls(acls)["failed"]
            last_acl = acls[-1]
            wait_until(lambda: client.describe_acls(last_acl)[0])

    def revoke_acl(self, user, grant):
        acl = _build_acl(f"User:{user}", *grant)
        with self._open_admin_client() as client:
            client.delete_acls([acl])
            wait_until(lambda: not client.describe_acls(acl)[0])

    def _open_admin_client(self):
        return contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address))


def _compile_topic_policy(output_directory):
    classpath = resolve_maven_classpath(f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}")
    javac = [find_java(), "--module", "jdk.compiler/com.sun.tools.javac.Main"]
    source_path = Path(__file__).with_name("TopicPolicy.java")
    subprocess.run([*javac, "-cp", classpath, "-d", output_directory, source_path], check=True)


def _build_acl(principal, operation, resource_type, name):
    def find_enum_member(enumeration, member_name):
        return next(m for m in enumeration if m.name.replace("_", "") == member_name.upper())

    pattern_type = find_enum_member(
        admin.ACLResourcePatternType, "prefixed" if name.endswith("*") else "literal"
    )
    resource = admin.ResourcePattern(
        find_enum_member(admin.ResourceType, resource_type), name.rstrip("*"), pattern_type
    )
    permission = admin.ACLPermissionType.ALLOW
    return admin.ACL(
        principal, "*", find_enum_member(admin.ACLOperation, operation), permission, resource
    )
