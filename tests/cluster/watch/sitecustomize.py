"""Runs first in every Python process of the test cluster, and keeps it on loopback.

It logs each host that the process binds, looks up or reaches, and refuses any other before a packet
is sent.
"""

import os
import sys

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def watch(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        if not isinstance(arguments[1], tuple):  # A Unix socket.
            return
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with open(os.environ["KVFORK_TEST_HOSTS"], "a") as log:  # noqa: PTH123
        print(host, file=log)
    if host not in LOOPBACK:
        raise PermissionError(f"the test cluster may not use {host!r}")


sys.addaudithook(watch)
