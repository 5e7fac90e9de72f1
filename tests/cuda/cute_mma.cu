// One `mma`, ours or CuTe's. The emulator replaces ours, so only this shows its operands in order.

#include <cute/arch/mma_sm80.hpp>
#include <intrinsics.cuh>

extern "C" __global__ void multiply(const uint4* a_words, const uint2* b_words, float4* sums) {
  const uint4 a = a_words[threadIdx.x];
  const uint2 b = b_words[threadIdx.x];
  const float4 c = sums[threadIdx.x];
  float d[4] = {c.x, c.y, c.z, c.w};
#ifdef OURS
  elmo_fast::cuda::mma(d, a, b);
#else
  cute::SM80_16x8x16_F32F16F16F32_TN::fma(d[0], d[1], d[2], d[3], a.x, a.y, a.z, a.w, b.x, b.y, c.x,
                                          c.y, c.z, c.w);
#endif
  sums[threadIdx.x] = {d[0], d[1], d[2], d[3]};
}
