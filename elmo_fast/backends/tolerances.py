"""How far a result may be from the reference's. Every error here is relative, in the L2 norm."""

# For a whole result, by compute type. The tests and the benchmarks hold every back end to these.
ERROR_BOUNDS = {"float32": 1e-5, "int16": 5e-4, "float16": 3e-3, "bfloat16": 5e-3, "int8": 2e-2}

# For the worst single vector in a GPU's self-check, which has to suit any user's model. Rounding
# stays far below these, and a wrong kernel lands far above them.
WORST_VECTOR_BOUNDS = {"float32": 1e-3, "float16": 5e-2}

# On a GPU, "auto" takes float16 only if no layer of the user's model is further off than this.
AUTO_FLOAT16_BOUND = 5e-3
