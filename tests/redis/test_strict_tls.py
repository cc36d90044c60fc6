"""A certificate like Memorystore's, which fails the strict verification that Python makes from 3.13."""

import asyncio
import re
import ssl

import pytest

from forkfetch import App
from forkfetch.redis.errors import Misconfigured
from harness.ports import free_port
from harness.sentinels import Sentinel
from harness.servers import RedisServer
from tests.redis.test_connecting import check, everyone_is_told, openssl, works_through
from tests.support.manual import section
from tests.support.project import Project

LENIENT = "ssl_exclude_verify_flags=VERIFY_X509_STRICT"
IS_STRICT_BY_DEFAULT = ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
AS_IN_3_13 = "" if IS_STRICT_BY_DEFAULT else "&ssl_include_verify_flags=VERIFY_X509_STRICT"
# What the authority's certificate and the server's say, by OpenSSL's complaint.
FLAWS = {
    "Missing Authority Key Identifier": ("basicConstraints=critical,CA:true\nkeyUsage=keyCertSign", "none"),
    "does not include key usage": ("basicConstraints=critical,CA:true", "keyid"),
    "not marked critical": ("basicConstraints=CA:true\nkeyUsage=keyCertSign", "keyid"),
}


def flawed_certificate(folder, valid_for="IP:127.0.0.1", flaw="Missing Authority Key Identifier"):
    """Gives the authority's certificate, and the server's certificate and key."""
    authority, authority_key, certificate, key, settings = (
        folder / name for name in ("ca.pem", "ca-key.pem", "server.pem", "server-key.pem", "openssl.cnf")
    )
    of_authority, identifier = FLAWS[flaw]
    settings.write_text(
        f"[ca]\n{of_authority}\n[server]\nsubjectAltName={valid_for}\nauthorityKeyIdentifier={identifier}\n"
    )
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2"
    openssl(f"{request} -subj /CN=ca -extensions ca", "-config", settings, "-keyout", authority_key, "-out", authority)
    files = "-config", settings, "-CA", authority, "-CAkey", authority_key, "-keyout", key, "-out", certificate
    openssl(f"{request} -subj /CN=server -extensions server", *files)
    return authority, certificate, key


@pytest.fixture
def project(request, tmp_path):
    flaw = getattr(request, "param", "Missing Authority Key Identifier")
    (authority, certificate, key), port = flawed_certificate(tmp_path, flaw=flaw), free_port()
    tls = f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no"
    options = [word for line in (*tls, f"tls-port {port}") for word in f"--{line}".split()]
    with RedisServer(tmp_path / "redis", *options) as server, Project(tmp_path, server) as project:
        project.flaw, project.tls, project.tls_port, project.authority = flaw, tls, port, authority
        project.strict_url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={authority}{AS_IN_3_13}"
        yield project


@pytest.mark.parametrize("project", FLAWS, indirect=True)
@pytest.mark.long
def test_the_error_names_an_option_that_works(project):
    everyone_is_told(project, project.strict_url, f"{project.flaw}.*{LENIENT}.*redis-py 7")
    assert check(f"{project.strict_url}&{LENIENT}")


def test_the_authority_and_the_host_name_are_still_verified(project):
    url = f"{project.strict_url}&{LENIENT}"
    with pytest.raises(Misconfigured, match="another host name"):
        check(url.replace("127.0.0.1", "localhost"))
    with pytest.raises(Misconfigured, match="ssl_ca_certs=FILE"):
        check(url.replace(f"ssl_ca_certs={project.authority}&", ""))


def test_the_manuals_url_for_memorystore_works(project):
    [url] = re.findall(r"`(rediss://:AUTH@IP:6378[^`]*)`", section("redis.md", "Hosted Redis"))
    project.redis.config_set("requirepass", "AUTH")
    url = url.replace("IP:6378", f"127.0.0.1:{project.tls_port}").replace("FILE", str(project.authority)) + AS_IN_3_13
    works_through(project, url)
    assert asyncio.run(project.modules[0].noop.aenqueue()).jid


def test_the_option_applies_to_sentinels_and_to_the_primary_that_they_name(project):
    port, monitor = free_port(), f"sentinel monitor jobs 127.0.0.1 {project.tls_port} 1"
    with Sentinel(project.folder / "sentinel", f"tls-port {port}", *project.tls, monitor):
        url = f"rediss+sentinel://127.0.0.1:{port}/jobs?ssl_ca_certs={project.authority}{AS_IN_3_13}"
        with pytest.raises(Misconfigured, match=LENIENT):
            check(url)
        App(redis_url=f"{url}&{LENIENT}").enqueue("any")
    assert len(project.queued()) == 1
