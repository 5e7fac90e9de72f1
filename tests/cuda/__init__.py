"""The persistent LSTM: its source on an emulator, and what nvcc makes of it."""
