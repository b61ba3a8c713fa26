"""The peers, one to a module.

Each has `fit(task, clock, **settings)`, which yields at every checkpoint a function from a test's number to its
estimate. They import nothing of dynamend.
"""
