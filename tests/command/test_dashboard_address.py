"""Where the command's own cluster shows its dashboard."""

import argparse
import re
import socket

import numpy as np
import psutil
import pytest

from kmeans.command import connection, main
from kmeans.monitoring.dashboard import page_link
from tests import clusters, dashboards


def listeners(port):
    sockets = psutil.Process().net_connections()
    return [s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port]


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("given", "host"), [("", "127.0.0.1"), (":", "127.0.0.1"), ("127.0.0.2:", "127.0.0.2")]
)
def test_the_page_is_there_before_any_fit(given, host):
    port = clusters.free_port()
    connection.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args([f"--dashboard-address={given}{port}"])
    with connection.connect(options, set_as_default=False, in_process=True) as client:
        assert listeners(port) == [host]
        assert page_link(client) == f"http://{host}:{port}/kmeans"
        assert dashboards.figures(client)["calls"] == []


@pytest.mark.cluster
def test_the_command_prints_the_pages_link(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", dashboards.POINTS[:100])
    assert main(["fit", "points.npy", "-k", "2", "--dashboard-address", "0"]) == 0
    said = capsys.readouterr().err
    assert f"\nLive page: {re.search(r'Dashboard: (.+)/status', said)[1]}/kmeans\n" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["TAKEN"], "Address already in use"),
        (["0", "--scheduler", "tcp://TAKEN"], "is for the cluster that the command starts"),
        (["0", "--scheduler-file", "absent"], "is for the cluster that the command starts"),
        *(([bad], "must be a port or a host") for bad in ("", "localhost", ":65536", "http://a:1")),
    ],
)
def test_a_bad_address(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", np.eye(3))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [a.replace("TAKEN", "{}:{}".format(*taken.getsockname())) for a in arguments]
        assert main(["fit", "points.npy", "-k", "2", "--dashboard-address", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["points.npy"]
