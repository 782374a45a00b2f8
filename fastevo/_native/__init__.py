"""How code is compiled and run: the jit decorators, their cache, vector primitives and threads."""
