"""Stand-ins for libraries' objects that cannot be compiled from their source."""

from ad_compiler.frontend.models import broadcasts, kd_trees, labelled, masked_arrays

__all__ = ["broadcasts", "kd_trees", "labelled", "masked_arrays"]
