"""Corpora in, vectors out: readers, writers, and jobs that resume."""
