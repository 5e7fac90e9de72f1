"""Runs a call of AllenNLP's biLM, given its weights, a padded batch of ids and the stored state.

`frozen` sends the call to the engine. `differentiable` runs it in PyTorch, when the biLM needs
gradients. `custom_op` wraps both for `torch.compile`. Nothing here imports `modules`.
"""
