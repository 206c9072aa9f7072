from .matching import load_weights
from .specs import load_spec
from .tables import NumberTable, load_losses, load_table
from .views import Views, load_views

__all__ = ["NumberTable", "Views", "load_losses", "load_spec", "load_table", "load_views", "load_weights"]
