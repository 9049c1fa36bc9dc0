"""A real Kafka with TLS, mutual TLS and SASL listeners, which `conftest.py` starts on demand."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from meterstream.broker.connection import SASL_MECHANISMS, Connection
from meterstream.broker.embedded import EmbeddedKafka

USER = "billing"
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "LOGIN": "SASL_SSL",
    "BARE": "SASL_PLAINTEXT",
    "MISNAMED": "SSL",
}
WAYS = ("tls", "mutual-tls", *SASL_MECHANISMS, "sasl-plaintext")


@dataclass(frozen=True)
class SecuredKafka:
    """`kafka.address` is still open, to look behind the scenes."""

    kafka: EmbeddedKafka
    ca: Path
    cert: Path
    key: Path
    password: str = field(repr=False)

    def connection(self, way):
        """One that works, for each of WAYS. Its `environment()` hands it to a command."""
        at = self.kafka.listener_address
        login = {"sasl_user": USER, "sasl_password": self.password}
        match way:
            case "tls":
                return Connection(at("TLS"), tls_ca=self.ca)
            case "mutual-tls":
                return Connection(
                    at("MUTUAL"), tls_ca=self.ca, tls_cert=self.cert, tls_key=self.key
                )
            case "sasl-plaintext":
                return Connection(at("BARE"), sasl_mechanism="PLAIN", sasl_plaintext=True, **login)
        return Connection(at("LOGIN"), tls_ca=self.ca, sasl_mechanism=way, **login)


@contextmanager
def start_secured_kafka(folder):
    authority = trustme.CA()
    ca, cert, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    authority.cert_pem.write_to_path(ca)
    client = authority.issue_cert("worker.example")
    client.cert_chain_pems[0].write_to_path(cert)
    client.private_key_pem.write_to_path(key)

    def keystore(host):
        issued, path = authority.issue_cert(host), folder / f"{host}.pem"
        path.write_bytes(pkcs8(issued.private_key_pem.bytes()) + issued.cert_chain_pems[0].bytes())
        return path

    password = secrets.token_hex(12)
    modules = "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_{USER}="{password}";'
    scram = f"{modules}.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore("127.0.0.1"),
        "listener.name.misnamed.ssl.keystore.location": keystore("elsewhere.example"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": ",".join(SASL_MECHANISMS),
        "listener.name.login.plain.sasl.jaas.config": plain,
        "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.bare.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.bare.plain.sasl.jaas.config": plain,
    }
    users = [f"--add-scram=SCRAM-SHA-{n}=[name={USER},password={password}]" for n in (256, 512)]
    with EmbeddedKafka(properties=properties, listeners=LISTENERS, format_arguments=users) as kafka:
        yield SecuredKafka(kafka, ca, cert, key, password)


def pkcs8(key_pem, password=None):
    """The key in the only PEM form that Kafka reads, encrypted if there is a password."""
    encryption = (
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption()
    )
    return serialization.load_pem_private_key(key_pem, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )
