"""A certificate authority for one run, by which the proxy can read requests to the model.

Only programs inside the sandbox trust it, and its key never leaves the runner.
"""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_VALID_FOR = timedelta(days=30)
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, True, False, False)


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


_ISSUER = _named("Sortie sandbox")


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._servers: dict[str, ssl.SSLContext] = {}
        builder = (
            self._builder(_ISSUER, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self.certificate = builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, issuer = datetime.now(UTC), self._key.public_key()
        return (
            x509.CertificateBuilder(_ISSUER, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _VALID_FOR)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), False)
        )

    def server(self, host: str) -> ssl.SSLContext:
        """What the proxy needs in order to answer as that host."""
        if host not in self._servers:
            key = ec.generate_private_key(ec.SECP256R1())
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate = (
                self._builder(_named(host[-64:]), key)
                .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), False)
                .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
                .sign(self._key, hashes.SHA256())
            )
            with NamedTemporaryFile() as file:  # `ssl` reads keys only from files.
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                file.write(certificate.public_bytes(Encoding.PEM))
                file.flush()
                context.load_cert_chain(file.name)
            context.set_alpn_protocols(["http/1.1"])
            self._servers[host] = context
        return self._servers[host]


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
