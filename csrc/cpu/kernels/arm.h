// The dots of aarch64: plain NEON, `sdot`, and the matrix instructions `smmla` and `bfmmla`.
//
// The last two multiply two rows by two outputs, over two words. Their `row` holds both rows, their
// weights both outputs, and their sum the four results, row after row.
#pragma once

#include "dots.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

struct Int16Dot : Int16Rows {
  static constexpr int kRows = kFusedRows - 1;  // parting the weights takes registers

  // The first input's four weights, then the second's.
  static ELMO_FAST_INLINE int16x8_t weights(Ints word, int) {
    return vshrn_high_n_s32(vmovn_s32((int32x4_t)word), (int32x4_t)word, 16);
  }

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, int16x8_t weights) {
    const int32x4_t half =
        vmlal_laneq_s16((int32x4_t)sum, vget_low_s16(weights), (int16x8_t)row, 0);
    return (Sum)vmlal_high_laneq_s16(half, weights, (int16x8_t)row, 1);
  }
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
// A last word that a row does not fill meets weights of zero.
struct Int8Dot : Int8Rows<0> {
  static constexpr int kRows = kFusedRows, kWordsTogether = 2, kWordMultiple = 2;

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
    return (Sum)vmmlaq_s32((int32x4_t)sum, (int8x16_t)row, (int8x16_t)weights);
  }
};
#elif defined(__ARM_FEATURE_DOTPROD)
struct Int8Dot : Int8Rows<0> {
  static constexpr int kRows = kFusedRows;

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
    return (Sum)vdotq_s32((int32x4_t)sum, (int8x16_t)row, (int8x16_t)weights);
  }
};
#else
using Int8Dot = FloatDot<4>;
#endif

#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
struct Bfloat16Dot : Defaults {
  using Sum = Floats;
  static constexpr int kRows = kFusedRows, kDepth = 2, kWordsTogether = 2, kWordMultiple = 2;

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
    return vbfmmlaq_f32(sum, (bfloat16x8_t)row, (bfloat16x8_t)weights);
  }

  static void pack_block(const float* values, int count, char* packed) {
    for (int i = 0; i < count; i += kLanes) {
      store(packed + 2 * i, vcvt_bf16_f32(load_some(values + i, count - i)));
    }
  }
};
#else
using Bfloat16Dot = FloatDot<2>;
#endif

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
