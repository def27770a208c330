"""Passes for a GPU: which work goes to the vendor's libraries, and what stays in memory."""
