"""The operations of the pointer language that emit LLVM instructions directly."""
