"""Files: tables of numbers, specs and multi-view data sets."""

from upcvx.io.specs import load_spec
from upcvx.io.tables import NumberTable, load_losses, load_table
from upcvx.io.views import Views, load_views

__all__ = ["NumberTable", "Views", "load_losses", "load_spec", "load_table", "load_views"]
