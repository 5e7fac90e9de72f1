"""Whatever a release stored must open whole in every later one.

`data/VERSION.tar.xz` holds the files that the real release wrote, and the results that it gave.
Never write one again with later code. To add a release, see `store.py`.
"""
