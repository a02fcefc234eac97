"""What it takes to start a cluster from the files in cluster_configs/, and to connect to it."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from distributed import Security

from tests import clusters

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "cluster_configs"


def need(program):
    if shutil.which(program) is None:
        pytest.skip(f"missing program: {program}")


@contextmanager
def running(*commands):
    """Start the commands, and yield a function that lists their processes and descendants."""

    def family():
        alive = [child for child in children if child.is_running()]
        return [each for child in alive for each in (child, *child.children(recursive=True))]

    def end():
        for member in family():
            with suppress(psutil.NoSuchProcess):
                member.kill()

    with ExitStack() as stack:
        children = [stack.enter_context(psutil.Popen(command)) for command in commands]
        stack.callback(end)
        yield family


def make_certificates(folder):
    need("openssl")
    subprocess.run([CONFIGS / "tls/make-certificates.sh", folder], check=True, capture_output=True)
    return folder


def security(folder):
    return Security(
        tls_ca_file=str(folder / "ca.pem"),
        tls_client_cert=str(folder / "client.pem"),
        tls_client_key=str(folder / "client.key"),
    )


def written_address(file):
    clusters.eventually(lambda: file.exists() and file.read_text().endswith("}"), 120)
    return json.loads(file.read_text())["address"]


def tls_flags(folder):
    files = {"ca-file": "ca.pem", "cert": "client.pem", "key": "client.key"}
    return [f"--tls-{flag}={folder / file}" for flag, file in files.items()]
