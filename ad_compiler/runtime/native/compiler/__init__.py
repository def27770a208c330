"""A numba target for the pointer language.

    bytecode -frontend-> numba IR -inference-> typed IR -lowering-> LLVM IR -backend-> object file

The stages are numba's own classes, given typing and target contexts that know this language only.
That skips loading numba's NumPy registries and ranking its overloads, which is most of what
`njit` costs. `unit` lowers a module's functions in parts, which `backend` compiles side by side.
"""
