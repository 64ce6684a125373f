"""Checks kazoo's recipes. The arguments are a connect string and the checks to run."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from kazoo import exceptions, security  # type: ignore[import-untyped]
from kazoo.client import KazooClient  # type: ignore[import-untyped]

WAIT_SECONDS = 60
REFUSAL_SECONDS = 0.2


def a_lock_passes_on_in_order(first: KazooClient, second: KazooClient) -> None:
    holder, waiter = first.Lock("/lock", "holder"), second.Lock("/lock", "waiter")
    same("a free lock", holder.acquire(timeout=WAIT_SECONDS), True)
    same("a held lock", waiter.acquire(blocking=False), False)
    waiting = in_thread(waiter.acquire)
    eventually("the contenders", holder.contenders, ["holder", "waiter"])
    same("whether the waiter is done", waiting.done(), False)
    holder.release()
    same("a released lock", waiting.result(WAIT_SECONDS), True)
    same("the last contenders", holder.contenders(), ["waiter"])


def an_election_passes_on_when_a_session_ends(
    first: KazooClient, second: KazooClient
) -> None:
    leaders: SimpleQueue[str] = SimpleQueue()

    def lead(name: str) -> None:
        leaders.put(name)
        threading.Event().wait()

    in_thread(partial(first.Election("/election", "old").run, lead, "old"))
    same("the first leader", leaders.get(timeout=WAIT_SECONDS), "old")
    election = second.Election("/election", "new")
    in_thread(partial(election.run, lead, "new"))
    eventually("the contenders", election.contenders, ["old", "new"])
    same("whether there is one leader", leaders.empty(), True)
    first.stop()
    same("the next leader", leaders.get(timeout=WAIT_SECONDS), "new")


def a_counter_loses_no_increment(first: KazooClient, second: KazooClient) -> None:
    def count(client: KazooClient) -> None:
        counter = client.Counter("/counter")
        for _ in range(20):
            counter += 1

    for worker in [in_thread(partial(count, client)) for client in (first, second)]:
        worker.result(WAIT_SECONDS)
    same("the count", first.Counter("/counter").value, 40)


def queues_keep_priority_and_order(first: KazooClient, second: KazooClient) -> None:
    for value, priority in [(b"second", 50), (b"third", 50), (b"first", 10)]:
        first.Queue("/queue").put(value, priority)
    queue = second.Queue("/queue")
    taken = [queue.get() for _ in range(4)]
    same("the entries", taken, [b"first", b"second", b"third", None])

    one, other = first.LockingQueue("/jobs"), second.LockingQueue("/jobs")
    one.put_all([b"a", b"b"])
    same("the first job", one.get(WAIT_SECONDS), b"a")
    same("the job that is not taken", other.get(WAIT_SECONDS), b"b")
    same("finishing it", other.consume(), True)
    first.stop()
    same("the job of an ended session", other.get(WAIT_SECONDS), b"a")


def a_party_lists_its_live_members(first: KazooClient, second: KazooClient) -> None:
    first.Party("/party", "leaving").join()
    party = second.Party("/party", "staying")
    party.join()
    same("the members", sorted(party), ["leaving", "staying"])
    first.stop()
    eventually("the members after a session's end", lambda: list(party), ["staying"])
    party.leave()
    same("the size at the end", len(party), 0)


def barriers_hold_until_they_open(first: KazooClient, second: KazooClient) -> None:
    first.Barrier("/barrier").create()
    same("a closed barrier", second.Barrier("/barrier").wait(REFUSAL_SECONDS), False)
    waiting = in_thread(second.Barrier("/barrier").wait)
    first.Barrier("/barrier").remove()
    same("an open barrier", waiting.result(WAIT_SECONDS), True)

    early, late = (client.DoubleBarrier("/double", 2) for client in (first, second))
    second.ensure_path("/double")
    entering = in_thread(early.enter)
    eventually("the arrivals", lambda: len(second.get_children("/double")), 1)
    same("whether one enters alone", entering.done(), False)
    late.enter()
    entering.result(WAIT_SECONDS)
    same("who takes part", [early.participating, late.participating], [True, True])
    for leaving in [in_thread(early.leave), in_thread(late.leave)]:
        leaving.result(WAIT_SECONDS)
    same("what is left", second.get_children("/double"), [])


def watchers_report_each_change(first: KazooClient, second: KazooClient) -> None:
    events: SimpleQueue[object] = SimpleQueue()

    def hears(expected: object) -> None:
        same("the next event", events.get(timeout=WAIT_SECONDS), expected)

    first.DataWatch("/data", lambda data, _stat: events.put(data))
    hears(None)
    second.create("/data", b"1")
    hears(b"1")
    second.set("/data", b"2")
    hears(b"2")
    second.delete("/data")
    hears(None)

    second.create("/folder")
    first.ChildrenWatch("/folder", lambda names: events.put(sorted(names)))
    hears([])
    second.create("/folder/kept")
    hears(["kept"])
    second.create("/folder/owned", ephemeral=True)
    hears(["kept", "owned"])
    second.stop()
    hears(["kept"])


def a_transaction_is_all_or_nothing(first: KazooClient, second: KazooClient) -> None:
    applied = first.transaction()
    applied.create("/basket", b"new")
    applied.create("/basket/item-", sequence=True)
    applied.set_data("/basket", b"paid", version=0)
    folder, item, stat = applied.commit()
    same("the paths", [folder, item], ["/basket", "/basket/item-0000000000"])
    same("the version", stat.version, 1)

    refused = first.transaction()
    refused.delete(item)
    refused.check("/basket", 0)
    refused.set_data("/basket", b"cancelled")
    errors = [type(result).__name__ for result in refused.commit()]
    expected = ["RolledBackError", "BadVersionError", "RuntimeInconsistency"]
    same("the errors", errors, expected)
    same("the basket", second.get("/basket"), (b"paid", stat))


def a_digest_protects_a_node(first: KazooClient, second: KazooClient) -> None:
    acl = [security.make_digest_acl("app", "secret", all=True)]
    first.add_auth("digest", "app:secret")
    first.create("/private", b"hidden", acl=acl)
    same("the ACL", first.get_acls("/private")[0], acl)
    refusal = in_thread(partial(second.get, "/private")).exception(WAIT_SECONDS)
    same("a stranger's read", type(refusal), exceptions.NoAuthError)
    second.add_auth("digest", "app:secret")
    same("the account's read", second.get("/private")[0], b"hidden")


def the_server_says_its_version(first: KazooClient, _second: KazooClient) -> None:
    same("whether it is 3.8 or later", first.server_version() >= (3, 8), True)
    same("the answer to ruok", first.command(b"ruok"), "imok")


def in_thread(work: Callable[[], object]) -> Future[object]:
    """Unlike an executor's thread, this one cannot keep the program from ending."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except exceptions.KazooException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def eventually(what: str, look: Callable[[], object], expected: object) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while (actual := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    same(what, actual, expected)


def same(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{what}: expected {expected!r}, got {actual!r}")


def main(hosts: str, *checks: str) -> None:
    for check in checks:
        # The counter's recipe uses the client's retries when another writer wins.
        retry = {"max_tries": -1, "delay": 0.01, "max_delay": 0.1}
        clients = [KazooClient(hosts, 40, command_retry=retry) for _ in range(2)]
        for client in clients:
            client.start(WAIT_SECONDS)
        globals()[check](*clients)
        for client in clients:
            client.stop()
        print("passed", check)


if __name__ == "__main__":
    main(*sys.argv[1:])
