"""A partial evaluator from Python source to the typed IR. `specialize` is the way in.

Syntax: sources, scoping; expressions, statements, patterns, handlers; interpreter, calls.
State: values, heap, inputs, assumptions, machine, narrowing, limits.
Crossing a branch or a loop: templates, merging, records, loops.
Python's data model: objects, operators, lists, iteration, methods, text.
The standard library: forms, builtins, iterators, algorithms, sequences, stdlib.
Leaving: results, layouts. For the runtime: protocols, derivatives.
"""
