"""Training a biLM: the reference model, a softmax, and the loop around them."""
