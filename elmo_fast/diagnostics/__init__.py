"""How close and how fast each back end is on a given model."""
