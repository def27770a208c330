"""Stand-ins for libraries' objects that cannot be compiled from their source."""

from ad_compiler.frontend.models import kd_trees, labelled

__all__ = ["kd_trees", "labelled"]
