"""Certificates and passwords for nodes without Kubernetes."""

import os
from pathlib import Path

from .commands import run


def self_signed(certificate: Path, key: Path, name: str = "IP:127.0.0.1") -> None:
    extensions = ["-addext", f"subjectAltName={name}", "-addext", "basicConstraints=CA:FALSE"]
    run(
        # The one from conda-forge cannot find its libraries inside the test cluster.
        "/usr/bin/openssl",
        "req",
        "-x509",
        "-nodes",
        "-subj",
        "/CN=node",
        *extensions,
        "-out",
        str(certificate),
        "-keyout",
        str(key),
    )


def secured(folder: Path, password: str = "") -> list[str]:
    """The flags of a node with TLS and a password. The folder gets the files of root's Secret, apart from the address."""
    self_signed(folder / "ca.crt", folder / "tls.key")
    (folder / "username").write_text("root")
    (folder / "password").write_text(password or os.urandom(16).hex())
    return [f"--tls-cert={folder}/ca.crt", f"--tls-key={folder}/tls.key", f"--root-password-file={folder}/password"]
