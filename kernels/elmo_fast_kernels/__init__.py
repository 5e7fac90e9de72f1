"""ELMo's Triton kernels, one operation a module. They know nothing of `elmo_fast`.

Operands are all float16 or all float32. Weight matrices are laid out by `tiles.arranged`, and all
else is contiguous. Sums are float32, and a float32 product is a true one, never tf32. Launches go
to torch's current stream and device, and never wait. Sizes are run-time arguments, so the released
models share one set of compiled kernels, and no size of batch compiles another.
"""
