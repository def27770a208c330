"""Kernel IR as source in the pointer language of `runtime.native`."""
