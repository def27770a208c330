"""What users hold: Tensors, Parameters, Cells and the process-wide settings."""
