"""Certified weights for views, tasks and experts.

upcvx models ``min sum(a*f + lam * a**q)`` on the simplex and its relatives, after Tian, Nie and Li,
"A Unified Weight Learning Paradigm for Multi-view Learning" (AISTATS 2019).
"""

import lazy_loader

__version__ = "0.3.0"

# The names are listed in __init__.pyi, and each loads on first use.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("io", "models", "plot", "testing", "torch")]
