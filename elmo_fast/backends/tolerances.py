"""How far a result may be from the reference's. Every error here is relative, in the L2 norm."""

# For a whole result, by compute type. The tests and the benchmarks hold every back end to these.
ERROR_BOUNDS = {"float32": 1e-5, "int16": 5e-4, "float16": 3e-3, "bfloat16": 5e-3, "int8": 2e-2}

# For the worst single vector in a GPU's self-check. Rounding stays well below these, and a wrong
# kernel lands far above them.
WORST_VECTOR_BOUNDS = {"float32": 1e-4, "float16": 1e-2}

# On a GPU, "auto" takes float16 only if no layer of the user's model is further off than this.
AUTO_FLOAT16_BOUND = 5e-3
