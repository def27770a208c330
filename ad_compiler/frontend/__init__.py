"""Turns Python source into typed IR by partial evaluation."""
