"""Writes this process's stacks to a pipe when the master signals, even while the event loop is blocked."""

import asyncio
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections import Counter
from contextlib import suppress
from itertools import islice
from types import FrameType

from supervisor.ipc.messages import STACK_BEGIN, STACK_END
from supervisor.system import kernel
from supervisor.system.asyncio_internals import running_loop
from supervisor.system.signals import STACK_SIGNAL
from supervisor.worker.frames import outward, request_of

_DEEPEST = 40
_MOST_TASKS = 1000
_LONGEST = 48 * 1024  # The pipe holds 64 KiB and is never waited on.

_pipe: int | None = None


def answer_on(pipe: int) -> None:
    global _pipe
    faulthandler.unregister(STACK_SIGNAL)
    if _pipe is not None:
        os.close(_pipe)
    _pipe = pipe
    # Python's handler runs only between bytecodes. faulthandler's also runs inside C code that holds the
    # GIL, but cannot name the request, nor safely read threads that are running.
    signal.signal(STACK_SIGNAL, lambda _, frame: _report(pipe, frame))
    faulthandler.register(STACK_SIGNAL, pipe, all_threads=False, chain=True)
    kernel.widen_signal_stack()


def _report(pipe: int, interrupted: FrameType | None) -> None:
    # Whatever goes wrong here would be raised inside the code that was interrupted.
    with suppress(Exception):
        stack = list(outward(interrupted))
        request = request_of(asyncio.current_task()) if running_loop() else None
        text = (
            f"Event loop{f', running {request}' if request else ''}:\n{_format(stack)}{_threads()}{_tasks()}"
        )
        os.write(pipe, STACK_BEGIN + text.encode(errors="replace")[:_LONGEST] + STACK_END)


def _format(stack: list[FrameType]) -> str:
    lines = [(frame, frame.f_lineno or 0) for frame in reversed(stack[:_DEEPEST])]
    return "".join(traceback.StackSummary.extract(iter(lines)).format())


def _threads() -> str:
    frames = sys._current_frames()
    alike: dict[str, list[str]] = {}
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not thread.name.startswith("supervisor "):
            alike.setdefault(_format(list(outward(frames.get(thread.ident or 0)))), []).append(thread.name)
    return "".join(f"Thread {names[0]}{_more(len(names))}:\n{stack}" for stack, names in alike.items())


def _tasks() -> str:
    if (loop := running_loop()) is None:
        return ""
    counts: Counter[tuple[object, ...]] = Counter()
    first: dict[tuple[object, ...], tuple[str, list[FrameType]]] = {}
    for task in islice(asyncio.all_tasks(loop) - {asyncio.current_task(loop)}, _MOST_TASKS):
        stack = _awaited_frames(task.get_coro())
        counts[shape := tuple((frame.f_code, frame.f_lineno) for frame in stack)] += 1
        first.setdefault(shape, (str(request_of(task) or task.get_name()), stack))
    return "".join(
        f"Task {first[shape][0]}{_more(count)}:\n{_format(first[shape][1])}"
        for shape, count in counts.most_common()
    )


def _awaited_frames(awaitable: object) -> list[FrameType]:
    """Innermost first. A waiting task's frames are linked by what each awaits, not by `f_back`."""
    stack = []
    while frame := getattr(awaitable, "cr_frame", None) or getattr(awaitable, "gi_frame", None):
        stack.append(frame)
        awaitable = getattr(awaitable, "cr_await", None) or getattr(awaitable, "gi_yieldfrom", None)
    return stack[::-1]


def _more(count: int) -> str:
    return f", and {count - 1} more at the same place" if count > 1 else ""
