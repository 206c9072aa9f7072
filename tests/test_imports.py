import subprocess
import sys


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_analytic_calls_load_no_heavy_library():
    done = python(
        "import sys, upcvx as up; from upcvx import *; import upcvx.cli, upcvx.testing\n"
        "str(up.WeightProblem([1, 2, 4], up.Unified()).group([0], at_most=0.5).solve('analytic'))\n"
        "up.crosscheck(up.Unified().weights, up.Unified())\n"
        "print(sorted({'cvxpy', 'scipy', 'sklearn', 'pandas', 'matplotlib', 'dask'} & set(sys.modules)))"
    )
    assert done.stdout == "[]\n", done.stderr


def test_a_missing_extra_says_what_to_install():
    done = python(
        "import sys; sys.modules['matplotlib'] = None; from upcvx.cli import main; main(['cluster', "
        "'x.mat', '--plot', 'x.png'])"
    )
    assert (done.returncode, done.stderr) == (
        2,
        'error: matplotlib is missing. In a clone of upcvx, run: pip install ".[plot]"\n',
    )


def test_a_problem_pickled_in_one_process_solves_in_another(tmp_path):
    path = repr(str(tmp_path / "problem.pickle"))
    python(
        "import pickle, cvxpy as cp, upcvx as up\n"
        "problem = up.WeightProblem([1, 2, 4], up.Unified()).subject_to(lambda a: cp.max(a) <= 0.6)\n"
        f"pickle.dump(problem, open({path}, 'wb'))"
    )
    done = python(
        f"import pickle; print(pickle.load(open({path}, 'rb')).solve(fallback=False).weights.round(6))"
    )
    assert done.stdout == "[0.6 0.4 0. ]\n", done.stderr


def test_a_moved_name_of_cvxpy_is_explained():
    done = python(
        "import cvxpy.atoms.affine.promote as home, upcvx as up; del home.Promote\n"
        "up.WeightProblem([1, 2]).penalize(sum)"
    )
    assert "has moved" in done.stderr
    assert "tested with CVXPY 1.10" in done.stderr
