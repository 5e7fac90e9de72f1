// The ways to multiply a word of a row by a vector of weight words. Each has:
//
//   Sum            the accumulator
//   kRows          the rows of a tile: its kRows x 4 sums and the operands must fit the registers
//   kDepth         inputs in a word of weights
//   kParts         passes over a word of weights, each with the next 32 bits of the row
//   kHeader        bytes before each block of a packed row
//   weights(), add(), pack_block()
#pragma once

#include "vector.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kFusedRows = 6, kUnfusedRows = 4;  // of 32 registers
#else
constexpr int kFusedRows = 3, kUnfusedRows = 2;  // of 16
#endif

// Float32 arithmetic, on weights that are widened as they are read.
template <int kWeightsInWord>
struct FloatDot {
  using Sum = Floats;
#if defined(__AVX2__) || defined(__aarch64__)
  static constexpr int kRows = kFusedRows - (kWeightsInWord > 1);  // widening takes registers
#else
  static constexpr int kRows = kUnfusedRows;
#endif
  static constexpr int kDepth = kWeightsInWord, kParts = kDepth, kHeader = 0, kWeightOffset = 0;

  static ELMO_FAST_INLINE Floats weights(Ints word, int part) {
    if (kDepth == 1) return (Floats)word;
    if (kDepth == 2) return (Floats)(part ? (Bits)word & 0xffff0000 : (Bits)word << 16);
    return __builtin_convertvector((Ints)((Bits)word << (24 - 8 * part)) >> 24, Floats);
  }

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Floats weights) {
    return multiply_add((Floats)row, weights, sum);
  }

  static void pack_block(const float* values, int count, char* packed) {
    for (int i = 0; i < count; i += kLanes) store(packed + 4 * i, load_some(values + i, count - i));
  }
};

#if defined(__AVX512BF16__)
struct Bfloat16Dot {
  using Sum = Floats;
  static constexpr int kRows = kFusedRows, kDepth = 2, kParts = 1, kHeader = 0, kWeightOffset = 0;

  static ELMO_FAST_INLINE Ints weights(Ints word, int) { return word; }

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
    return _mm512_dpbf16_ps(sum, (__m512bh)row, (__m512bh)weights);
  }

  static void pack_block(const float* values, int count, char* packed) {
    for (int i = 0; i < count; i += kLanes) {
      store(packed + 2 * i, _mm512_cvtneps_pbh(load_some(values + i, count - i)));
    }
  }
};
#else
using Bfloat16Dot = FloatDot<2>;
#endif

#if defined(__AVX2__)
struct Int8Header {
  float scale;
  int32_t first_sum;  // cancels the weights' offset
};

struct Int8Dot {
  using Sum = Ints;
  static constexpr int kDepth = 4, kParts = 1, kHeader = kCacheLine;

  static ELMO_FAST_INLINE Ints weights(Ints word, int) { return word; }

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kRows = kFusedRows, kWeightOffset = 128;  // one operand must be unsigned

  // With the intrinsic, gcc 12 copies each sum to another register and back.
  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
#if defined(__AVX512VNNI__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(row));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(row));
#endif
    return sum;
  }
#else
  static constexpr int kRows = kUnfusedRows, kWeightOffset = 0;

  // The row's signs move to the weights. A pair is then at most 2 x 127 x 127, and fits 16 bits.
  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
#if defined(__AVX512F__)
    const __m512i a = (__m512i)row, w = (__m512i)weights;
    const __m512i flipped = _mm512_mask_sub_epi8(w, _mm512_movepi8_mask(a), __m512i{}, w);
#else
    const __m256i a = (__m256i)row;
    const __m256i flipped = _mm256_sign_epi8((__m256i)weights, a);
#endif
    const auto pairs = ELMO_FAST_X86(maddubs_epi16)(ELMO_FAST_X86(abs_epi8)(a), flipped);
    return sum + (Ints)ELMO_FAST_X86(madd_epi16)(pairs, ELMO_FAST_X86(set1_epi16)(1));
  }
#endif

  static void pack_block(const float* values, int count, char* packed) {
    using Bytes = int8_t __attribute__((vector_size(kLanes)));
    // Magnitudes order as their bits do, with NaN on top, so that it reaches the scale.
    Ints tops{};
    for (int i = 0; i < count; i += kLanes) {
      const Ints magnitudes = (Ints)load_some(values + i, count - i) & 0x7fffffff;
      tops = tops > magnitudes ? tops : magnitudes;
    }
    int32_t top = 0x10000000;  // 2.5e-29: keeps the scale's inverse finite
    for (int lane = 0; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;
    const float scale = load<float>(&top) / 127;

    const Floats inverse = broadcast(1 / scale), rounder = broadcast(kRounder);
    Bits sums{};
    for (int i = 0; i < count; i += kLanes) {
      const Bits rounded =
          (Bits)multiply_add(load_some(values + i, count - i), inverse, rounder) - (Bits)rounder;
      sums += rounded;
      store(packed + kHeader + i, __builtin_convertvector(rounded, Bytes));
    }
    uint32_t sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
    store(packed, Int8Header{scale, static_cast<int32_t>(-sum * kWeightOffset)});
  }
};
#else
using Int8Dot = FloatDot<4>;
#endif

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
