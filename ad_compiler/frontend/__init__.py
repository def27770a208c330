"""A partial evaluator from Python source to the typed IR. `specialize` is the way in.

Each folder imports only those before it: source, state, guards, control, datamodel, effects,
stdlib, outputs, regions, sparse and models, and syntax.
"""
