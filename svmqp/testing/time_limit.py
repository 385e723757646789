"""Call a user's solver with a time limit."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from pathlib import Path
from threading import Thread
from typing import Any

LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parents[1]))


class TimedOut(Exception):
    """The solver did not return in time. The message says which line it was on."""


def within(seconds: float | None, call: Callable[[], Any]) -> Any:
    """Return `call()`, or raise TimedOut after `seconds`. With None, there is no limit.

    The call runs in a thread, since a process could not take a function from a notebook. A thread
    can be stopped only between Python's instructions, so compiled code runs on until it returns.
    """
    if seconds is None:
        return call()
    result: Future[Any] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except BaseException as error:  # the caller gets even SystemExit, or pytest's skip
            result.set_exception(error)

    thread = Thread(target=copy_context().run, args=(work,), daemon=True)
    thread.start()
    try:
        thread.join(seconds)
        if not result.done():
            raise TimedOut(f"timed out after {seconds:g} s{_place(thread)}")
    finally:
        if not result.done():  # after Ctrl-C too
            number, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(number, stop)
    return result.result()


def _place(thread: Thread) -> str:
    """Return the line of the user's own code that the thread is on, or else its innermost line."""
    if (frame := sys._current_frames().get(thread.ident or 0)) is None:
        return ""
    stack = traceback.extract_stack(frame)
    last = ([each for each in stack if not each.filename.startswith(LIBRARIES)] or stack)[-1]
    return f", in {last.name} at line {last.lineno} of {Path(last.filename).name}"
