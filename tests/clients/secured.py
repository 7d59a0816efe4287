"""A cluster with a listener for each way of connecting, and the certificates and users for them."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import trustme
from cluster import Cluster, Settings, client_config, unique
from programs import Port

LISTENERS = ("ssl", "sasl_ssl", "sasl_plaintext", "mutual")
USER = "app"
PASSWORD = "correct horse, battery=staple"


@dataclass(frozen=True)
class Way:
    """How a client connects."""

    listener: str
    mechanism: str | None = None
    user: str = USER
    password: str = PASSWORD
    # A PEM file with the client's key and certificate.
    certificate: Path | None = None

    @property
    def protocol(self) -> str:
        return "SSL" if self.listener == "mutual" else self.listener.upper()


def write_keystore(directory: Path, authority: trustme.CA) -> None:
    """In cert-manager's layout."""
    issued = authority.issue_cert("127.0.0.1")
    directory.mkdir(parents=True, exist_ok=True)
    issued.private_key_pem.write_to_path(directory / "tls.key")
    issued.cert_chain_pems[0].write_to_path(directory / "tls.crt")
    authority.cert_pem.write_to_path(directory / "ca.crt")


class SecuredCluster(Cluster):
    """`bootstrap` and `admin` stay on a listener that asks for nothing."""

    def __init__(self, root: Path, size: int = 3, settings: Settings | None = None) -> None:
        self.root, self.authority, self.keystore = root, trustme.CA(), root / "keystore"
        write_keystore(self.keystore, self.authority)
        (root / "users").write_text(f"\ufeff# saved on Windows\r\n{USER} = {PASSWORD}\r\n")
        secure = {
            "listener.security.protocol.map": "mutual:SSL",
            "ssl.keystore.location": self.keystore,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.mutual.ssl.truststore.location": self.keystore,
            "sasl.users.file": root / "users",
            "security.inter.broker.protocol": "SSL",
        }
        super().__init__(root, size, {**secure, **(settings or {})})
        self._ports = [{name: Port() for name in LISTENERS} for _ in self.brokers]
        for broker, ports in zip(self.brokers, self._ports, strict=True):
            broker.settings["listeners"] = ",".join(f"{name}://{port.address}" for name, port in ports.items())

    def close(self) -> None:
        for ports in self._ports:
            for port in ports.values():
                port.release()
        super().close()

    def addresses(self, listener: str) -> list[str]:
        return [ports[listener].address for ports in self._ports]

    def certificate(self, name: str, authority: trustme.CA | None = None, not_after: datetime | None = None) -> Path:
        issued = (authority or self.authority).issue_cert("client.example", common_name=name, not_after=not_after)
        path = self.root / f"{unique('client')}.pem"
        issued.private_key_and_cert_chain_pem.write_to_path(path)
        return path

    def config_for(self, way: Way) -> dict[str, Any]:
        """For a confluent-kafka client."""
        config: dict[str, object] = {"security.protocol": way.protocol}
        if "SSL" in way.protocol:
            config["ssl.ca.location"] = str(self.keystore / "ca.crt")
        if way.mechanism:
            config |= {"sasl.mechanism": way.mechanism, "sasl.username": way.user, "sasl.password": way.password}
        if way.certificate:
            config |= {"ssl.certificate.location": str(way.certificate), "ssl.key.location": str(way.certificate)}
        return client_config(",".join(self.addresses(way.listener)), config)
