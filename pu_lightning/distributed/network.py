"""The network interface on which the ranks can reach each other."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

import psutil

_INTERFACE = "GLOO_SOCKET_IFNAME"


def choose_interface(gather: Callable[[str], list[str]]) -> None:
    """Gloo would listen where the host's name resolves to, which on Debian and Ubuntu is the loopback interface.

    Every rank must call this. `gather` returns what each has given it.
    """
    if "MASTER_ADDR" not in os.environ:  # A program has joined its ranks in a way of its own.
        return
    own = _address_towards(os.environ["MASTER_ADDR"])
    outward = [address for address in gather(own) if not ip_address(address).is_loopback]
    if outward and ip_address(own).is_loopback:  # The first node finds itself by that same name.
        own = _address_towards(outward[0])
    for name, addresses in psutil.net_if_addrs().items():
        if own in (each.address for each in addresses):
            os.environ.setdefault(_INTERFACE, name)


def _address_towards(host: str) -> str:
    """This machine's own, on the route to `host`. Connecting a datagram socket sends nothing."""
    for family, kind, _, _, address in sorted(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)):  # IPv4 first.
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(address)
            return probe.getsockname()[0]
    raise OSError(f"There is no route to {host}. Set MASTER_ADDR to an address of the first node.")
