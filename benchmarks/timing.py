"""Time a job beside its peers, or at two sizes: float64, one thread, the best of several runs."""

import contextlib
import multiprocessing
import re
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BUDGET = 0.4  # seconds of runs for each contender
ONCE_ABOVE = 2.0  # seconds; a shorter first run may have been slowed by imports, so it is repeated
SHORTEST_RUN = 0.005  # seconds; a quicker job is timed in a loop


def race(functions, clock=time.perf_counter):
    """The best time and the result of each function. Runs take turns, so that all meet the same machine."""
    times, results = {name: [] for name in functions}, {}
    spent = dict.fromkeys(functions, 0.0)
    while waiting := [
        name for name in functions if spent[name] < (BUDGET if times[name][1:] else ONCE_ABOVE)
    ]:
        for name in waiting:
            calls = max(1, int(SHORTEST_RUN / min(times[name], default=1)))
            start = clock()
            for _ in range(calls):
                results[name] = functions[name]()
            seconds = clock() - start
            spent[name] += seconds
            times[name].append(seconds / calls)
    return {name: min(runs) for name, runs in times.items()}, results


def compare(job, ours, peers, accuracy, unit, per=(1, 1)):
    """A row against the fastest peer. ``per`` holds how many problems we, and the peers, solve in a run."""
    times, results = race({"upcvx": ours, **peers})
    peer = min(peers, key=times.get)
    our_time, their_time = times["upcvx"] / per[0], times[peer] / per[1]
    return shown(
        {
            "job": job,
            "fastest peer": peer,
            "upcvx": duration(our_time),
            "peer": duration(their_time),
            "ratio": times_as_fast(their_time / our_time),
            "accuracy: upcvx, peer": unit
            and f"{unit} {accuracy(results['upcvx'])}, {accuracy(results[peer])}",
        }
    )


def shown(row):
    """The row, once it has been reported as progress."""
    print(*row.values(), sep=" | ", file=sys.stderr)
    return row


def times_as_fast(ratio):
    return f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:#.2g}x"


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def table(*jobs):
    """The function that gives the rows of ``jobs``, or of those whose name matches ``only``."""

    def rows(data, only):
        for job in jobs:
            if re.search(only, job.__name__):
                # Some runs are cut short on purpose, and some peers chatter.
                with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                    yield from job(data)

    return rows


def growth(jobs):
    """As `table`, for time and peak memory at n and at 10 n. ``jobs`` maps a name to ``(make, n)``.

    ``make(size)`` prepares the input and returns the job, which runs in a fresh process.
    """

    def rows(data, only):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for job, (make, size) in jobs.items():
                if re.search(only, job):
                    (seconds, memory), (more_seconds, more_memory) = pool.submit(_grown, make, size).result()
                    yield shown(
                        {
                            "job": job,
                            "n": f"{size:,}",
                            "seconds at n, 10 n": f"{seconds:.3g}, {more_seconds:.3g}",
                            "growth": f"{more_seconds / seconds:.1f}x",
                            "peak MB at n, 10 n": f"{memory:.0f}, {more_memory:.0f}",
                        }
                    )

    return rows


def _grown(make, size):
    warnings.simplefilter("ignore")
    make(size // 10)()  # loads the libraries
    return _measured(make(size)), _measured(make(10 * size))


def _measured(job):
    """Seconds, and megabytes of peak resident memory beyond the input. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    job()
    memory = _resident("VmHWM") - before
    # The first call also waits for the system to hand out fresh pages, which varies from run to run.
    return timeit.timeit(job, number=1), memory


def _resident(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024
