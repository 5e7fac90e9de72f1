"""AllenNLP's classes and functions, as its users know them. `runtime` does their work."""
