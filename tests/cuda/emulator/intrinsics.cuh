// Stands in for csrc/cuda/intrinsics.cuh.
#pragma once

#include <cuda_runtime.h>

namespace elmo_fast::cuda {

inline void mma(float (&sums)[4], const uint4& a, const uint2& b, int line = __builtin_LINE()) {
  // Copied here, in instrumented code, so that the sanitizers see the reads.
  const emulator::MmaLane result =
      emulator::mma({{a.x, a.y, a.z, a.w}, {b.x, b.y}, {sums[0], sums[1], sums[2], sums[3]}}, line);
  std::copy_n(result.sums, 4, sums);
}

inline uint4* shared_memory() { return static_cast<uint4*>(emulator::shared_memory()); }

}  // namespace elmo_fast::cuda
