"""The commands of `midface`, one module each. `run` also has the commands named after a stage.

A command's signature defines its flags, and its docstring is its help text. `app.main` acts on
`verbose`. Commands import their dependencies when called, so that `--help` loads no large library.
"""
