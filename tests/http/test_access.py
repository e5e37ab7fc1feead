import pytest
from pydantic import ValidationError

from streamreg.config.http import HttpConfig
from tests.http.service import get_series_path, make_b_rows

TOKEN = "s3cret-token"
PROTECTED_PATHS = [
    get_series_path("b"),
    "/v1/models",
    "/v1/alerts",
    "/v1/service",
    "/metrics",
    "/openapi.json",
]


def get_status_codes(service, paths, **headers):
    return {service.client.get(path, headers=headers).status_code for path in paths}


def test_loopback_checks_the_host(start_service):
    service = start_service().commit(make_b_rows())
    for host in ("localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:8080", "[::1]"):
        assert get_status_codes(service, [*PROTECTED_PATHS, "/"], host=host) == {200}
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", "10.0.0.7", ""):
        assert get_status_codes(service, [*PROTECTED_PATHS, "/"], host=host) == {403}
        assert get_status_codes(service, ["/healthz", "/readyz/queries"], host=host) == {200}


def test_token_is_required_except_for_probes_and_static_files(start_service, caplog):
    service = start_service(http={"token": f"{TOKEN}\n"}).commit(make_b_rows())
    assert get_status_codes(
        service, PROTECTED_PATHS, authorization=f"Bearer {TOKEN}", host="proxy.example"
    ) == {200}
    for invalid_header in (
        "",
        "Bearer",
        f"Bearer {TOKEN}x",
        f"Basic {TOKEN}",
        TOKEN,
        b"Bearer \xe9",
    ):
        assert get_status_codes(service, PROTECTED_PATHS, authorization=invalid_header) == {401}
    assert get_status_codes(
        service, [f"/v1/models?token={TOKEN}", "/healthz%2f", "/v1/models/m/series/healthz"]
    ) == {401}
    assert get_status_codes(service, ["/healthz", "/readyz", "/", "/static/main.js"]) == {200}
    assert get_status_codes(service, ["/static/%2e%2e/access.py", "/static/%2e%2e/v1/models"]) == {
        404
    }

    headers = {"authorization": f"Bearer {TOKEN}"}
    responses = [service.client.get(path, headers=headers).text for path in PROTECTED_PATHS]
    config = service.config
    visible_texts = [*responses, repr(config), config.http.model_dump_json(), caplog.text]
    assert not any(TOKEN in text for text in visible_texts)


def test_open_server_accepts_any_host(start_service):
    assert get_status_codes(
        start_service(http={"open": True}).commit(make_b_rows()),
        PROTECTED_PATHS,
        host="plant.example",
    ) == {200}


def test_responses_have_security_headers(start_service):
    service = start_service()
    for path in ("/", "/v1/models", "/nothing"):
        headers = service.client.get(path).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "set http.token"),
        ({"host": "::"}, "set http.token"),
        ({"host": ""}, "set http.token"),
        ({"host": "plant.example"}, "set http.token"),
        ({"host": "0.0.0.0", "token": ""}, "not empty"),
        ({"token": "a", "open": True}, "not both"),
    ],
)
def test_config_rejects_unintended_open_access(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        HttpConfig(**settings)
