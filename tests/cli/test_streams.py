"""The command in a process of its own, with streams that fail."""

import os
import signal
import subprocess
import sys

import pytest

SOLVE = [sys.executable, "-m", "upcvx", "solve", "-", "--lam", "1"]
LOSSES = "λ,b\n1,2\n".encode()

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX pipes and signals")


def test_a_name_that_the_terminal_cannot_show_is_spelt_out():
    done = subprocess.run(
        SOLVE, input=LOSSES, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"\\u03bb" in done.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_takes_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run(SOLVE, input=LOSSES, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr == b"error: Cannot write the output: No space left on device.\n"


@posix_only
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(SOLVE, input=LOSSES, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix_only
def test_ctrl_c_is_quiet():
    def hear_ctrl_c():  # a background job starts deaf to it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        SOLVE, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c
    ) as process:
        process.stdin.write(b"1\n" * 1_000_000)  # more than a pipe holds, so the command is now reading
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors.strip()) == (130, b"")
