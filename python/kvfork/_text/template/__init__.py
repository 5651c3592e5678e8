"""Runs a model's chat template, which is a stranger's program. Imported only when one is rendered.

Jinja's own sandbox keeps a template from Python's internals, but not from taking all the time and
memory there is. So `sandbox` has each step that can repeat or allocate report to a `meter`, and
`costs` foresees the operations that could overrun in a single step.
"""
