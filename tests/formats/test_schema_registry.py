import random
import ssl
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamreg.core.errors import TransientError
from streamreg.formats import schema_cache
from streamreg.formats.schema_registry import SchemaRegistry
from streamreg.formats.spec import SchemaRegistrySpec
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points

SCHEMA = build_record_schema(s="string", x="int", y="int")
DAY = timedelta(days=1)


@pytest.fixture
def registry():
    with MockSchemaRegistry() as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(schema_cache, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def encode_id(schema_id):
    return b"\0" + schema_id.to_bytes(4)


def list_readable_ids(client, *schema_ids):
    schemas, errors = client.get_schemas(Counter(map(encode_id, schema_ids)))
    assert len(schemas) + len(errors) == len(set(schema_ids))
    return [int.from_bytes(reference) for reference in schemas]


def test_unknown_id_is_cached_and_readable_once_registered(registry, clock):
    client = SchemaRegistry(SchemaRegistrySpec(registry.url))
    for step in range(1000):
        clock.seconds = step / 10
        assert list_readable_ids(client, 1) == []
    assert len(registry.request_paths) == len([0, 1, 3, 7, 15, 31, 61, 91])
    registry.register_schema(SCHEMA)
    clock.seconds += 30
    assert list_readable_ids(client, 1) == [1]


def test_unknown_ids_are_bounded_and_evict_no_schema(clock):
    cache = schema_cache.SchemaCache()
    cache.put_schemas(("", b"known"), ("{}",))
    for schema_id in range(schema_cache.MAX_ENTRY_COUNT + 1):
        cache.put_schemas(("", encode_id(schema_id)), ())
    assert [cache.get_schemas(("", key)) for key in (b"known", encode_id(0), encode_id(1))] == [
        ("{}",),
        None,
        (),
    ]


def test_plain_404_from_a_registry_is_an_unknown_schema(registry):
    registry.has_error_codes = False
    references = Counter([encode_id(7), b"\1" + uuid.UUID(int=2**100).bytes])
    schemas, errors = SchemaRegistry(SchemaRegistrySpec(registry.url)).get_schemas(references)
    assert (schemas, errors.keys()) == ({}, references.keys())


def test_wrong_url_and_outage_are_transient_and_not_cached(registry):
    registry.register_schema(SCHEMA)
    with pytest.raises(TransientError, match="404"):
        list_readable_ids(SchemaRegistry(SchemaRegistrySpec(f"{registry.url}/wrong")), 1)
    client, registry.is_down = SchemaRegistry(SchemaRegistrySpec(registry.url)), True
    with pytest.raises(TransientError, match="503"):
        list_readable_ids(client, 1)
    registry.is_down = False
    assert list_readable_ids(client, 1) == [1]


def test_random_ids_cost_few_requests_and_hide_no_schema(registry):
    rng, client = random.Random(1), SchemaRegistry(SchemaRegistrySpec(registry.url))
    random_ids = [rng.randrange(2**32) for _ in range(10_000)]
    assert list_readable_ids(client, *random_ids, registry.register_schema(SCHEMA)) == [1]
    assert len(registry.request_paths) < 100


@pytest.mark.parametrize("version", [1, 99], ids=["cyclic", "deleted"])
def test_unresolvable_reference_is_an_unknown_schema(registry, version):
    registry.register_schema(SCHEMA, references=[{"name": "a", "subject": "a", "version": version}])
    assert list_readable_ids(SchemaRegistry(SchemaRegistrySpec(registry.url)), 1) == []


def test_id_over_31_bits_is_one_rejection_on_kafka(deployment, registry):
    messages = [registry.encode(SCHEMA, {"s": "a", "x": x, "y": y}) for x, y in SAMPLE_POINTS]
    messages.insert(2, encode_id(2**31) + messages[0][5:])
    deployment.send_messages(messages)
    deployment.settings["input"] |= {"format": "avro", "schema_registry": {"url": registry.url}}
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])
    (rejection,) = deployment.read_rejections()
    assert (rejection["offset"], rejection["detail"]) == (
        2,
        "the registry has no Avro schema 2147483648",
    )
    assert deployment.sum_committed_offsets() == 6


def test_subject_selects_the_context_of_an_id_and_of_its_references(registry):
    registry.register_schema("default")
    reference = {"name": "r", "subject": "r", "version": 1}
    registry.context_entries = {
        ("a-value", 1): {"schema": "outer", "subject": ":.site:a-value", "references": [reference]},
        (":.site:r", 1): {"schema": "inner"},
        ("b-value", 1): None,  # Its schemas are under the names of their records.
    }
    client = SchemaRegistry(SchemaRegistrySpec(registry.url))
    for subject, expected in {"a-value": ["inner", "outer"], "b-value": ['"default"']}.items():
        (schemas,) = client.get_schemas(Counter([encode_id(1)]), subject)[0].values()
        assert [source.text for source in schemas] == expected


def build_certificate(name, public_key, issuer_key, extension):
    """Like those of keytool, it has no key usage and no authority key identifier."""
    now = datetime.now(UTC)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
    builder = x509.CertificateBuilder(
        issuer, subject, public_key, x509.random_serial_number(), now - DAY, now + DAY
    )
    certificate = builder.add_extension(extension, False).sign(issuer_key, hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM)


def test_ca_without_the_extensions_of_strict_verification_is_trusted(tmp_path):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_path, server_path = tmp_path / "ca.pem", tmp_path / "server.pem"
    ca_extension = x509.BasicConstraints(ca=True, path_length=None)
    ca_path.write_bytes(build_certificate("ca", ca_key.public_key(), ca_key, ca_extension))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    key_format = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    server_path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, *key_format)
        + build_certificate("registry", key.public_key(), ca_key, names)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_path)
    with MockSchemaRegistry(context) as registry:
        registry.register_schema(SCHEMA)
        client = SchemaRegistry(SchemaRegistrySpec(registry.url, cafile=str(ca_path)))
        assert list_readable_ids(client, 1) == [1]
        with pytest.raises(TransientError, match="CERTIFICATE_VERIFY_FAILED"):
            list_readable_ids(SchemaRegistry(SchemaRegistrySpec(registry.url)), 1)
