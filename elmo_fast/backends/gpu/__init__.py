"""The `gpu` back end. `support` says whether it can run, and `start` creates it."""
