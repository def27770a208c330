"""What users hold and call, and what runs the generated code.

Each folder imports only those before it: native, cuda, objects, backends, jit, api.
"""
