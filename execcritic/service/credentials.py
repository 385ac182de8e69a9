"""The token and certificate with which a user's own programs know each other on loopback.

Every local user can reach loopback, and so can a sandbox's build. Neither can read `home`.
"""

import datetime
import errno
import functools
import hmac
import ipaddress
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from execcritic.files import write_whole

SERVER_NAME = "localhost"


class Credentials:
    """Holds the token, the certificate and its key, which are made at first use in `home/access`."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "access"

    @property
    def token(self) -> str:
        return self._files["token"].decode().strip()

    @property
    def certificate(self) -> bytes:
        return self._files["cert.pem"]

    @property
    def key(self) -> bytes:
        return self._files["key.pem"]

    def model_key(self, url: str) -> str:
        """Derives the key of our own model server at that port. Another server there learns nothing else."""
        return hmac.new(self.token.encode(), f"model {urlsplit(url).port}".encode(), "sha256").hexdigest()

    @functools.cached_property
    def _files(self) -> dict[str, bytes]:
        # The token is written last.
        paths = [self._folder / name for name in ("key.pem", "cert.pem", "token")]
        if not all(path.exists() for path in paths):
            try:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                if error.errno not in (errno.EROFS, errno.EACCES):
                    raise
                # A container may have nowhere to write. Then it has credentials that nobody else knows.
                return _generate()
            with FileLock(self._folder / "lock"):
                if not all(path.exists() for path in paths):
                    for name, data in _generate().items():
                        write_whole(self._folder / name, data)
        return {path.name: path.read_bytes() for path in paths}


def _generate() -> dict[str, bytes]:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "execcritic")])
    addresses = (x509.IPAddress(ipaddress.ip_address(host)) for host in ("127.0.0.1", "::1"))
    # It is trusted as itself and by nobody else, so there is nothing to gain from an expiry.
    lifetime = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *lifetime)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME), *addresses]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return {
        "key.pem": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        "cert.pem": certificate.public_bytes(pem),
        "token": secrets.token_hex(32).encode(),
    }
