"""A reload may start another version of this package, so PROTOCOL must rise with any change to the wire.

After such a change, raise PROTOCOL, and run `python -m tests.ipc.test_protocol` to write the new snapshot.
"""

import importlib
import mmap
import os
import re
from pathlib import Path

import msgspec

from supervisor.assembly.status import Status
from supervisor.ipc.framing import DescriptorNames, Message, encode_frame
from supervisor.ipc.messages import PROTOCOL, Hello
from supervisor.ipc.scoreboard import Row, Scoreboard
from supervisor.protocols.http1.connection import Snapshot
from supervisor.settings import Settings
from supervisor.throttle.admission import filters, messages
from tests.support.server import ROOT

SNAPSHOT = Path(__file__).with_name(f"protocol-{PROTOCOL}.txt")


def describe(kind, found):
    """A type as text. Each struct that it holds gets a line of its own in `found`."""
    if isinstance(kind, msgspec.inspect.StructType):
        # Settings travel by name and have defaults, so versions need not agree on which exist.
        if (name := kind.cls.__name__) not in found and kind.cls is not Settings:
            fields = ", ".join(f"{each.name}: {describe(each.type, found)}" for each in kind.fields)
            found[name] = f"{name} as {'array' if kind.array_like else 'map'}: {fields}".rstrip()
        return name
    if isinstance(kind, msgspec.inspect.Type):
        parts = [describe(each, found) for each in msgspec.structs.astuple(kind) if each is not None]
        return type(kind).__name__.removesuffix("Type") + f"({', '.join(parts)})" * bool(parts)
    return " | ".join(describe(each, found) for each in kind) if isinstance(kind, tuple) else str(kind)


def descendants(base):
    return [each for child in base.__subclasses__() for each in (child, *descendants(child))]


def written(descriptor):
    """Where a shared memory is not zero, and what it holds there."""
    with mmap.mmap(descriptor, 0) as memory:
        os.close(descriptor)
        runs = [f"{each.start()}:{each[0].hex()}" for each in re.finditer(rb"[^\0]+", memory[:])]
        return f"{len(memory)} bytes, {' '.join(runs)}"


def scoreboard():
    board = Scoreboard(descriptor := Scoreboard.create_file())
    board.extent, board.last_join[0], board.entry_rules[0], board.watching[1] = 2, 3, 4, True
    row = Row(board, 1)
    row.set_accepting(True)
    row.beat()
    for _ in range(5):
        row.connection_opened()
    row.requests_started(7)
    row.requests_finished(6)
    row.note_request(b"A", b"B")
    row.show_oldest("C", 2.0)
    row.show_blocker("D")
    return written(descriptor)


def admission_filters():
    memory = filters.Filters(descriptor := filters.create(), writable=True)
    memory.switch = "off"
    memory.generations[0].reset(bytes(messages.HASH_KEY_SIZE), 0)
    memory.activate(generation := memory.generations[1])
    generation.reset(b"K" * messages.HASH_KEY_SIZE, 5)
    generation.minute = lambda: 17
    generation.add(bytes(range(messages.DIGEST_SIZE)))
    return written(descriptor)


def wire_format():
    for path in (ROOT / "supervisor").rglob("*.py"):
        if path.stem in ("messages", "control"):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    found = {}
    for kind in [
        Status,
        *(each for each in descendants(Message) if each.__module__.startswith("supervisor")),
    ]:
        describe(msgspec.inspect.type_info(kind), found)
    lines = [
        *sorted(found.values()),
        f"A frame: {encode_frame([DescriptorNames(['a']), Hello(1, 2)]).hex()}",
        f"A moved connection: {', '.join(Snapshot._fields)}",
        f"The scoreboard: {scoreboard()}",
        f"The admission filters: {admission_filters()}",
    ]
    return "\n".join(lines) + "\n"


def test_the_wire_format_is_that_of_this_protocol():
    assert wire_format() == SNAPSHOT.read_text(), __doc__


def test_the_greeting_is_the_same_in_every_version():
    assert encode_frame([Hello(1, 2)]) == b"\0\0\0\x0a\x91\x93\xa5Hello\x01\x02"


ANOTHER_VERSION = """
import os, sys
if "supervisor.worker" in sys.orig_argv and os.path.exists({flag!r}):
    from supervisor.ipc import messages
    messages.PROTOCOL += 1
"""


def test_a_reload_into_another_version_says_so_and_changes_nothing(project, folder):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(ANOTHER_VERSION.format(flag=str(folder / "upgraded")))
    server = project.serve(workers=1, env={"PYTHONPATH": f"{ROOT}:{folder}/site"})
    before = server.json()["pid"]
    (folder / "upgraded").touch()
    result = server.command("reload", check=False)
    assert result.returncode == 1
    assert "another version of asgi-supervisor than the master: restart the server" in result.stderr
    assert (server.json()["pid"], server.status().release) == (before, 1)


if __name__ == "__main__":
    with SNAPSHOT.open("x") as file:  # The snapshot of a version never changes.
        file.write(wire_format())
