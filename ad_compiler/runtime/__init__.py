"""What users hold and call, and what runs the generated code.

tensor, cell, random, dtypes     the objects; `staged_cells` is their meaning in compiled code
compiled, launcher               signatures and their guards; `recompiling` explains a miss
gradients, products, mapping     the transforms; `pullbacks` runs an adjoint from Python
rules                            custom gradients and checkpoints
source, page, checking           reading and checking a gradient
python_backend, native_backend   running a program; `native/` and `cuda/` make machine code
lowering_cache                   the back end's output, kept on disk
"""
