"""The drop-in classes."""
