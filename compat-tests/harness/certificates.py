"""Certificates and key stores, made with `openssl` and `keytool` as an operator makes them."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from .peers import QUICK_JVM, program
from .processes import run

STORE_PASSWORD, KEY_PASSWORD = "store-secret", "key-secret"
KEY_KINDS = {
    "ec": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "rsa": ["rsa:2048"],
    "ed25519": ["ed25519"],
}


def openssl(*arguments: object) -> str:
    return run([program("openssl"), *arguments]).stdout


def keytool(*arguments: object) -> None:
    run([program("keytool"), *(f"-J{option}" for option in QUICK_JVM), *arguments, "-noprompt"])


@dataclass(frozen=True)
class Identity:
    """`pem` holds the key and then the certificate, and so is a key store."""

    pem: Path

    @property
    def key(self) -> Path:
        return self.pem.with_suffix(".key")

    @property
    def certificate(self) -> Path:
        return self.pem.with_suffix(".crt")

    def pkcs12(self, *options: str) -> Path:
        path = self.pem.with_suffix(f".{len(options)}.p12")
        files = ["-in", self.pem, "-out", path, "-name", "own"]
        openssl("pkcs12", "-export", *files, "-passout", f"pass:{STORE_PASSWORD}", *options)
        return path

    def java_store(self, kind: str) -> Path:
        """In JKS the key has a password of its own."""
        path = self.pem.with_suffix(f".{kind.lower()}")
        keytool(
            *["-importkeystore", "-srckeystore", self.pkcs12(), "-srcstorepass", STORE_PASSWORD],
            *["-destkeystore", path, "-deststoretype", kind, "-deststorepass", STORE_PASSWORD],
            *["-srcalias", "own", *(["-destkeypass", KEY_PASSWORD] if kind == "JKS" else [])],
        )
        return path


class Authority:
    def __init__(self, folder: Path, name: str = "authority") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._own = self._make(name, f"/CN={name}", "ec")
        self.certificate = self._own.certificate

    def issue(
        self, name: str, subject: str = "", *, kind: str = "ec", host: str = "IP:127.0.0.1"
    ) -> Identity:
        """It is good for a server on `host`, and for a client."""
        signer = ["-CA", self.certificate, "-CAkey", self._own.key]
        limits = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={host}"]
        return self._make(name, subject or f"/CN={name}", kind, *signer, *limits)

    def _make(self, name: str, subject: str, kind: str, *options: object) -> Identity:
        made = Identity(self.folder / f"{name}.pem")
        openssl(
            *["req", "-x509", "-utf8", "-subj", subject, "-newkey", *KEY_KINDS[kind], "-nodes"],
            *["-keyout", made.key, "-out", made.certificate, *options],
        )
        made.pem.write_text(made.key.read_text() + made.certificate.read_text())
        return made

    def java_store(self, kind: str) -> Path:
        path = self.certificate.with_suffix(f".{kind.lower()}")
        store = ["-keystore", path, "-storetype", kind, "-storepass", STORE_PASSWORD]
        keytool("-importcert", "-file", self.certificate, *store)
        return path

    def context(self, own: Identity | None = None) -> ssl.SSLContext:
        """For a client that trusts this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.certificate)
        if own:
            context.load_cert_chain(own.pem)
        return context

    def settings(self, own: Identity | None = None) -> dict[str, object]:
        """The same for a broker, or for a client's properties."""
        trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": self.certificate}
        key = {"ssl.keystore.type": "PEM", "ssl.keystore.location": own.pem} if own else {}
        return {**trust, **key}
