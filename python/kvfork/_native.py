"""Stands in for the compiled extension, which import-linter cannot see. Python prefers that one."""

raise ImportError("kvfork's extension is not built; run `pip install .` in its checkout")
