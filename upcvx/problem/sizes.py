"""The limits on a problem's linear rows, within which a solve takes less than 6 GB and two minutes."""

from upcvx.base.errors import InputError
from upcvx.problem.data import ProblemData
from upcvx.problem.matrices import MAX_ENTRIES
from upcvx.problem.parts import Rows
from upcvx.problem.varying import Varying

MAX_ROWS = 5_000  # the solvers factorise a dense matrix of this order
MAX_PRODUCTS = 200_000_000_000  # rows times stored entries: the work of forming that matrix


def rows_left(problem: ProblemData) -> int:
    return MAX_ROWS - sum(part.rows.count for part in problem.parts if isinstance(part, Rows))


def check_rows(problem: ProblemData) -> None:
    rows = MAX_ROWS - rows_left(problem)
    if rows > MAX_ROWS:
        raise InputError(
            f"{rows:,} linear rows exceed the limit of {MAX_ROWS:,}. Limits on single weights belong in "
            "bounds(), and subject_to takes any number of rows."
        )
    matrices = [part.scaled for part in problem.parts if isinstance(part, Rows)]
    stored = sum((matrix.take(0) if isinstance(matrix, Varying) else matrix).size for matrix in matrices)
    most = min(MAX_ENTRIES, MAX_PRODUCTS // rows)
    if stored > most:
        raise InputError(
            f"{rows:,} linear rows store {stored:,} entries; the limit for that many rows is {most:,}. "
            "A sparse matrix stores only its nonzeros."
        )
