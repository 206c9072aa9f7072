"""Time a job beside its peers: float64, one thread, the best of several runs."""

import contextlib
import sys
import time
import warnings


def compare(job, ours, peers, accuracy, unit, per=(1, 1)):
    """A row against the fastest peer. Runs take turns, so that both meet the same machine."""
    functions = {"upcvx": ours, **peers}
    times, results = {name: [] for name in functions}, {}
    for _ in range(200):
        for name, function in functions.items():
            spent = times[name]
            if not spent or (spent[0] < 10 and (len(spent) < 2 or sum(spent) < 1.5)):
                calls = max(1, int(0.005 / min(spent, default=1)))  # a very short job is timed in a loop
                start = time.perf_counter()
                for _ in range(calls):
                    results[name] = function()
                spent.append((time.perf_counter() - start) / calls)
    best = {name: min(spent) / per[name != "upcvx"] for name, spent in times.items()}
    peer = min(peers, key=best.get)
    ratio = best[peer] / best["upcvx"]
    row = {
        "job": job,
        "fastest peer": peer,
        "upcvx": _duration(best["upcvx"]),
        "peer": _duration(best[peer]),
        "ratio": f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:#.2g}x",
        "accuracy: upcvx, peer": unit and f"{unit} {accuracy(results['upcvx'])}, {accuracy(results[peer])}",
    }
    print(*row.values(), sep=" | ", file=sys.stderr)
    return row


def _duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def table(*jobs):
    """The function that gives the rows of ``jobs``, or of those whose name holds ``only``."""

    def rows(data, only):
        for job in jobs:
            if only in job.__name__:
                # Some runs are cut short on purpose, and some peers chatter.
                with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
                    yield from job(data)

    return rows
