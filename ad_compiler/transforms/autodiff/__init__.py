"""The differentiator: forward and reverse mode, and what keeps them right at singular points."""
