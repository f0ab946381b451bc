"""One module for each benchmark. The first line of its docstring describes it."""
