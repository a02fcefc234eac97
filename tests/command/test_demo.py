import re
import subprocess
import urllib.request

import numpy as np
import psutil
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from kmeans.command import main
from tests import clusters


@pytest.mark.cluster
@pytest.mark.slow
def test_the_demo(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = "-m", "kmeans", "demo", "-k", "5", "--wait"
    with clusters.process(*command, cwd=tmp_path, text=True, **pipes) as demo:
        lines = "".join(demo.stdout.readline() for _ in range(5))
        link = re.search(r"Dashboard: (http://127\.0\.0\.1:\S+)", lines)[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as page:
            assert b'<a href="kmeans">' in page.read()
        assert f"Live page: {link.removesuffix('status')}kmeans\n" in lines
        family = [parent := psutil.Process(demo.pid), *parent.children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        progress = demo.communicate("\n")[1]
    assert demo.returncode == 0
    assert "Epoch 1: inertia" in progress
    assert "Traceback" not in progress

    for name in ("china", "flower"):
        picture = np.asarray(Image.open(tmp_path / "kmeans-demo" / f"{name}-5-colours.png"))
        photo, repainted = np.hsplit(picture, 2)
        assert np.array_equal(photo, load_sample_image(f"{name}.jpg"))
        colours = np.unique(repainted.reshape(-1, 3), axis=0)
        assert 1 < len(colours) <= 5
        errors = np.linalg.norm(photo[..., None, :].astype(int) - colours, axis=-1)
        own = np.linalg.norm(photo.astype(int) - repainted, axis=-1)
        assert (own - errors.min(axis=-1)).max() < 2  # the nearest, but for rounding to bytes


def test_bad_input_gets_a_message_and_status_2(capsys):
    assert main(["demo", "-k", "0"]) == 2
    assert capsys.readouterr().err == "kmeans demo: k must be at least 1, not 0.\n"
