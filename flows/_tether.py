"""Runs a command for as long as standard input stays open, so that it ends with a parent that was killed outright."""

import contextlib
import signal
import subprocess
import sys
import threading

import psutil


def end(processes: list[psutil.Process], patience: float = 10) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        _, processes = psutil.wait_procs(processes, timeout=patience)


def _end_with_input() -> None:
    sys.stdin.read()
    end(psutil.Process().children(recursive=True))


if __name__ == "__main__":
    command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    # Were this to end first, the command would no longer be among the schedule's children, and could outlive it.
    signal.signal(signal.SIGTERM, lambda *_: command.terminate())
    threading.Thread(target=_end_with_input, daemon=True).start()
    sys.exit(command.wait())
