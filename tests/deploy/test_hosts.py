import pytest

from densecap_d2.deploy.hosts import HostPolicy

PROXY = ["https://Photos.example:8443/", "*.lab.example"]


@pytest.mark.parametrize(
    ("bound", "allowed", "host", "origin"),
    [
        ("127.0.0.1", [], "127.0.0.1:8000", None),
        ("127.0.0.1", [], "LOCALHOST:9000", "http://localhost:9000"),  # An SSH tunnel.
        ("::1", [], "[::1]:8000", "http://[::1]:8000"),
        ("127.0.0.1", [], "", None),
        ("127.0.0.1", PROXY, "photos.example", "https://photos.example"),
        ("127.0.0.1", PROXY, "127.0.0.1:8000", "https://gpu.lab.example"),  # Host is rewritten.
        ("127.0.0.1", ["*"], "any.example", "null"),
        ("0.0.0.0", [], "any.example", "https://other.example"),
        ("", [], "any.example", None),
        ("0.0.0.0", PROXY, "192.0.2.7:8000", None),  # A cluster's health check.
    ],
)
def test_answered(bound, allowed, host, origin):
    assert HostPolicy(bound, allowed).refusal(host, origin) is None


@pytest.mark.parametrize(
    ("bound", "allowed", "host", "origin", "fix"),
    [
        ("127.0.0.1", [], "a.example:8000", "http://a.example:8000", "--allow-host a.example."),
        ("localhost", [], "localhost.a.example", None, "--allow-host localhost.a.example."),
        ("::1", [], "0.0.0.0:8000", None, "--allow-host 0.0.0.0."),
        ("127.0.0.1", [], "[broken", None, "Use the address"),
        ("127.0.0.1", [], "localhost:8000", "https://a.example", "--allow-host a.example."),
        ("127.0.0.1", [], "localhost:8000", "http://localhost:3000", "--allow-host localhost."),
        ("127.0.0.1", PROXY, "localhost:8000", "null", "Use the address"),
        ("127.0.0.1", PROXY, "photos.example", "https://notphotos.example", "web pages from"),
        ("0.0.0.0", PROXY, "a.example", None, "--allow-host a.example."),
    ],
)
def test_refused(bound, allowed, host, origin, fix):
    assert fix in HostPolicy(bound, allowed).refusal(host, origin)
