"""Settings that change without a deployment, through a history of versions in the store.

`overrides.py` says what a version may change, `feed.py` keeps a process informed of the latest
version, and `source.py` gives each step the components for it. `backtest/change.py` makes versions.
"""
