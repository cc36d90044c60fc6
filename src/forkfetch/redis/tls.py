"""The TLS errors that waiting will not cure, and what does. They are known by OpenSSL's words."""

import re

# What OpenSSL says of a certificate only when it verifies strictly.
_NOT_STRICT = (
    r"Missing (Authority|Subject) Key Identifier|(not|Identifier) marked critical|does not include key usage"
    r"|Alt Name extension not critical|Empty Subject Alternative Name|(Issuer|Subject) name empty"
    r"|invalid for non-CA cert|Path length given without|requires at least X509v3"
)
# The first that matches counts. An alert is the server's complaint, and the rest are ours.
_ADVICE = {
    rf"CERTIFICATE_VERIFY_FAILED.*({_NOT_STRICT})": (
        "its certificate, or its authority's, fails the strict checks that Python makes from 3.13",
        "Add the option ssl_exclude_verify_flags=VERIFY_X509_STRICT to the URL, which needs redis-py 7 or later. "
        "The authority and the host name are still verified.",
    ),
    r"CERTIFICATE_VERIFY_FAILED.*mismatch": (
        "its certificate is for another host name",
        "Use a name that the certificate lists, or add ?ssl_check_hostname=false to the URL.",
    ),
    r"CERTIFICATE_VERIFY_FAILED.*(has expired|not yet valid)": (
        "its certificate, or its authority's, has expired or is not valid yet",
        "Renew it, or correct this machine's clock.",
    ),
    r"CERTIFICATE_VERIFY_FAILED": (
        "its certificate could not be verified",
        "Add ?ssl_ca_certs=FILE to the URL, or ?ssl_cert_reqs=none to switch verification off.",
    ),
    r"ALERT_CERTIFICATE_REQUIRED": (
        "it requires a client certificate",
        "Add ?ssl_certfile=FILE&ssl_keyfile=FILE to the URL.",
    ),
    r"ALERT_(UNKNOWN_CA|\w*CERTIFICATE)": (
        "it does not accept the client certificate",
        "Set ssl_certfile to one that is current, from an authority that the server trusts.",
    ),
    r"ALERT_(HANDSHAKE_FAILURE|PROTOCOL_VERSION)": (  # Before TLS 1.3, a missing certificate has no alert of its own.
        "it requires a client certificate, or another TLS version or cipher",
        "Add ?ssl_certfile=FILE&ssl_keyfile=FILE to the URL, or check the server's tls-protocols and tls-ciphers.",
    ),
    r"KEY_VALUES_MISMATCH|NO_CERTIFICATE_OR_CRL_FOUND|PEM lib": (
        "a file that the URL names cannot be used",
        "ssl_ca_certs and ssl_certfile must be PEM certificates, and ssl_keyfile the key of ssl_certfile.",
    ),
}


def complaint(error: str, server: object) -> str | None:
    for pattern, (cause, fix) in _ADVICE.items():
        if re.search(pattern, error):
            return f"TLS with {server} failed, as {cause} ({error.rstrip('.')}). {fix}"
    return None
