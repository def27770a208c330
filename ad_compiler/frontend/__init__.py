"""A partial evaluator from Python source to the typed IR. `specialize` is the way in.

Syntax: sources, scoping; expressions, statements, patterns, handlers; interpreter, calls, binding.
State: values, heap, inputs, assumptions, machine, narrowing, limits, effort.
Crossing a branch or a loop: templates, merging, records, loops.
Python's data model: objects, operators, identity, subscripts, keys, methods, text.
Containers at run time: lists, lookups, iteration.
The standard library: forms, builtins, iterators, algorithms, sequences, queues, stdlib.
Leaving: results, layouts, reshapes. For the runtime: protocols, derivatives.
"""
