// Short measurements of what the hardware allows.
#pragma once

#include "kernels.h"
#include "thread_pool.h"

namespace elmo_fast::cpu {

// Operations per second on this thread, a multiply-add counting as two.
double multiply_add_rate(const Product& product);

// Bytes per second, when each thread reads its share of a working set over and over.
double read_rate(const Kernels& kernels, size_t working_set, const Team& team);

}  // namespace elmo_fast::cpu
