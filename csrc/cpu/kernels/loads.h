// Pure arithmetic and pure reading, which show what the hardware allows.
#pragma once

#include "dots.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

// Stops the compiler from knowing a value, or from dropping the work that made it.
template <typename T>
ELMO_FAST_INLINE void conceal(T& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+m"(value));
#endif
}

template <typename Dot>
int64_t exercise(int64_t rounds) {
  constexpr int kSums = Dot::kRows * kPanelVectors;
  typename Dot::Sum sums[kSums];
  ELMO_FAST_UNROLL for (auto& sum : sums) conceal(sum = typename Dot::Sum{});
  const Ints row = broadcast(0x3c003c00);
  auto weights = Dot::weights(row, 0);
  for (int64_t round = 0; round < rounds; ++round) {
    ELMO_FAST_UNROLL for (auto& sum : sums) {
      conceal(weights);
      sum = Dot::add(sum, row, weights);
    }
  }
  ELMO_FAST_UNROLL for (auto& sum : sums) conceal(sum);
  return 2 * rounds * kSums * kLanes * Dot::kDepth / Dot::kParts;
}

// `count` is a multiple of 4 cache lines.
inline uint32_t read_memory(const char* bytes, size_t count) {
  Bits sums[4] = {};
  for (size_t i = 0; i < count; i += sizeof sums) {
    ELMO_FAST_UNROLL for (int v = 0; v < 4; ++v) sums[v] +=
        load<Bits>(bytes + i + v * kVectorBytes);
  }
  Bits total = sums[0] + sums[1] + sums[2] + sums[3];
  conceal(total);
  return total[0];
}

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
