"""Other ways to run ELMo, for comparison. None of them is a dependency of the package."""
