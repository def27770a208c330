"""What leaves a call: its result, its changes to objects, and its state after a failure."""
