"""The state of one evaluation, with its run-time branches and loops."""
