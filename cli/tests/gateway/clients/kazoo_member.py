"""A member on kazoo. members.rs describes its arguments and what it prints."""

import itertools
import os
import sys
import threading
import time
from contextlib import suppress

from kazoo.client import KazooClient, KazooState  # type: ignore[import-untyped]
from kazoo.exceptions import ConnectionLoss  # type: ignore[import-untyped]


def report(line: str) -> None:
    """Prints with one system call, so that the lines of two threads never mix."""
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def report_expiry(state: str) -> None:
    if state == KazooState.LOST:
        report("expired")


def write(client: KazooClient, folder: str) -> None:
    for number in itertools.count():
        with suppress(ConnectionLoss):
            client.create(f"{folder}/{number}")
            report(f"wrote {number}")
        time.sleep(0.05)


def main(hosts: str, lock_path: str, folder: str) -> None:
    client = KazooClient(hosts, timeout=40)
    client.add_listener(report_expiry)
    client.start(timeout=60)
    client.DataWatch("/signal", lambda data, _stat: report(f"saw {data.decode()}"))
    threading.Thread(target=write, args=(client, folder), daemon=True).start()

    lock = client.Lock(lock_path)
    while not lock.is_acquired:
        # kazoo's waiter gives up if it loses its connection during two requests.
        lock.acquire()
    report("locked")
    sys.stdin.read()
    lock.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
