"""The reference and `Encoder`, held to what AllenNLP computes."""
