"""Hosts on one switch. Each is a network namespace, and this process is the first."""

import os
import subprocess
from contextlib import contextmanager


def _run(command):
    subprocess.run(command.split(), check=True)


class Host:
    """It has one network card, eth0."""

    def __init__(self, name, address):
        self.name, self.address = name, address
        self.prefix = "ip", "netns", "exec", name  # runs a command there, with mounts of its own

    def is_idle(self):
        return not subprocess.check_output(["ip", "netns", "pids", self.name])

    def plug_in(self):
        _run(f"ip -n switch link set {self.name} master bridge0 up")

    def cut_off(self):
        """Lose every packet, and tell neither end."""
        _run(f"ip -n switch link set {self.name} nomaster")

    @contextmanager
    def ignoring(self, *others):
        """Answer nothing that they send, like a firewall."""
        routes = [f"ip -n {self.name} route %s blackhole {other.address}" for other in others]
        for route in routes:
            _run(route % "add")
        try:
            yield
        finally:
            for route in routes:
                _run(route % "delete")

    @contextmanager
    def slowed(self, megabits):
        ends = f"tc -n switch qdisc %s dev {self.name}", f"tc -n {self.name} qdisc %s dev eth0"
        for end in ends:
            _run(f"{end % 'add'} root tbf rate {megabits}mbit burst 16kb latency 200ms")
        try:
            yield
        finally:
            for end in ends:
                _run(f"{end % 'delete'} root")


@contextmanager
def network(here, *others):
    """Hosts by name, at addresses that are reserved for examples. No route leads anywhere else."""
    names = here, *others
    _run(f"ip netns attach {here} {os.getpid()}")
    for name in ("switch", *others):
        _run(f"ip netns add {name}")
    _run("ip -n switch link add name bridge0 up type bridge")
    hosts = {name: Host(name, f"192.0.2.{number}") for number, name in enumerate(names, 1)}
    for name, host in hosts.items():
        _run(f"ip -n switch link add name {name} type veth peer name eth0 netns {name}")
        _run(f"ip -n {name} address add {host.address}/24 dev eth0")
        for card in ("lo", "eth0"):
            _run(f"ip -n {name} link set {card} up")
        host.plug_in()
    try:
        yield hosts
    finally:
        _run("ip link delete eth0")  # at once, whereas a namespace goes in its own time
        for name in ("switch", *names):
            _run(f"ip netns delete {name}")
