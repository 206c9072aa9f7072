"""Every use of CVXPY's names that are not public, so that an upgrade has one file to check."""

from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.reshape import reshape
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.lin_ops.lin_utils import ID_COUNTER

__all__ = [
    "AddExpression",
    "AffAtom",
    "DivExpression",
    "Elementwise",
    "IdsInUse",
    "MulExpression",
    "NegExpression",
    "Pnorm",
    "Power",
    "Promote",
    "QuadForm",
    "Sum",
    "broadcast_to",
    "index",
    "multiply",
    "reshape",
    "special_index",
]


class IdsInUse:
    """Pickled beside CVXPY objects, it keeps the process that loads them from reusing their ids."""

    def __getstate__(self) -> int:
        return ID_COUNTER.count

    def __setstate__(self, count: int) -> None:
        ID_COUNTER.count = max(ID_COUNTER.count, count)
