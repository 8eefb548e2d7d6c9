"""Limits, Ctrl-C and progress in a real process, whose ``check`` is replaced by work that misbehaves."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

SCRIPT = """
import hashlib, sys, time
import factored_abs.api.check as api
from factored_abs.cli import main
from factored_abs.files import replacing
from factored_abs.limits import progress

def long_library_call():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2_000_000_000)

class Finaliser:
    def __del__(self):
        time.sleep(60)

def check(problem):
    with progress("misbehaving", 10) as advance:
        advance(5)
        try:
            print("started", file=sys.stderr, flush=True)
            {work}
        except KeyboardInterrupt:
            time.sleep(0.8)
    return real_check(problem)

real_check, api.check = api.check, check
main()
"""


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(work, *options, stderr=subprocess.PIPE):
        command = [sys.executable, "-c", SCRIPT.format(work=work), "check", "taxi", "-o", "a.md", *options]
        process = subprocess.Popen(
            command,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            env=os.environ | {"TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_the_time_limit_holds_inside_a_library_call(start, tmp_path):
    process = start("with replacing('a.md'): long_library_call()", "--time-limit", "1")
    assert process.wait(30) == 3
    assert "time limit of 1 s was reached" in process.stderr.read()
    assert not list(tmp_path.iterdir())


def test_the_memory_limit_holds_inside_a_library_call(start):
    process = start("held = b'x' * (300 << 20); long_library_call()", "--memory-limit", "200MiB")
    assert process.wait(30) == 3
    assert "memory limit of 200 MiB was reached while misbehaving" in process.stderr.read()


@pytest.mark.parametrize("work", ["long_library_call()", "Finaliser(); time.sleep(60)"])
def test_ctrl_c_stops_work_that_does_not_hear_it(start, tmp_path, work):
    process = start(work)
    assert process.stderr.readline() == "started\n"
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert process.stderr.read() == "interrupted\n"
    assert not list(tmp_path.iterdir())


def test_a_verb_may_catch_ctrl_c_and_return_its_best(start, tmp_path):
    process = start("[time.sleep(0.01) for _ in range(6000)]")
    assert process.stderr.readline() == "started\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert (tmp_path / "a.md").exists()


def test_progress_shows_on_a_terminal_only(start):
    screen, terminal = os.openpty()
    watched, piped = start("time.sleep(1.5)", stderr=terminal), start("time.sleep(1.5)")
    os.close(terminal)  # So that reading fails, and does not hang, if the process ends too soon.
    shown = b""
    while b"wrote" not in shown:
        shown += os.read(screen, 4096)
    assert watched.wait(30) == 0
    os.close(screen)
    assert b"misbehaving" in shown
    assert b"50%" in shown
    assert piped.communicate()[1] == "started\nwrote a.md\n"
