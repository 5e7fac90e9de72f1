// The ways to multiply a word of a row by a vector of weight words. This file has what they share,
// and those that any processor can run. x86.h and arm.h add theirs, and each names the best for
// every precision. Besides the constants of `Defaults`, a dot has:
//
//   Sum            the accumulator
//   kRows          the rows of a tile: their sums and the operands must fit the registers
//   kDepth         inputs in a word of weights
//   add(), pack_block()
#pragma once

#include "quantize.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kFusedRows = 6, kUnfusedRows = 4;  // of 32 registers
#else
constexpr int kFusedRows = 3, kUnfusedRows = 2;  // of 16
#endif

struct Defaults {
  static constexpr int kParts = 1;   // passes over a word of weights, each with 32 bits of the row
  static constexpr int kPlanes = 1;  // runs of words in a block of a packed row
  static constexpr int kHeader = 0;  // bytes before them, which hold a `RowHeader`
  static constexpr int kWeightOffset = 0;   // as in `Product`
  static constexpr int kWordsTogether = 1;  // as in `Product`
  static constexpr int kWordMultiple = 1;   // as in `Product`
  static constexpr bool kUnrolled = false, kWinograd = false, kThreeBytes = false;
  static constexpr decltype(Product::start_sums) start_sums = nullptr;
  static constexpr decltype(Product::multiply_many) multiply_many = nullptr;
  static constexpr int kWideRows = kMaxTileRows;  // a higher tile takes half a panel at a time

  static ELMO_FAST_INLINE Ints row(const char* word) { return broadcast(load<int32_t>(word)); }
  static ELMO_FAST_INLINE Ints weights(Ints word, int /*part*/) { return word; }
};

// Float32 arithmetic, on weights that are widened as they are read.
template <int kWeightsInWord>
struct FloatDot : Defaults {
  using Sum = Floats;
#if defined(__AVX2__) || defined(__aarch64__)
  static constexpr int kRows = kFusedRows - (kWeightsInWord > 1);  // widening takes registers
#else
  static constexpr int kRows = kUnfusedRows;
#endif
  static constexpr int kDepth = kWeightsInWord, kParts = kDepth;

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

// Sums are unsigned, as those of a row with NaN, whose scale is NaN too, may wrap.
struct IntegerDot : Defaults {
  using Sum = Bits;
  static constexpr int kHeader = kRowHeaderBytes;
};

struct Int16Rows : IntegerDot {
  static constexpr int kDepth = 2;

  static ELMO_FAST_INLINE Ints plus(Ints a, Ints b) {
    using Halves = uint16_t __attribute__((vector_size(kVectorBytes)));
    return (Ints)((Halves)a + (Halves)b);
  }

  static void pack_block(const float* values, int count, char* packed) {
    const float scale = int16_scale(values, count);
    quantize(values, count, scale,
             [&](int i, Ints whole) { store_int16(packed + kHeader + 2 * i, whole); });
    store(packed, RowHeader{scale, 0});
  }
};

template <int kOffset>
struct Int8Rows : IntegerDot {
  static constexpr int kDepth = 4, kWeightOffset = kOffset;

  static void pack_block(const float* values, int count, char* packed) {
    const float scale = largest_magnitude(values, count) / 127;
    Bits sums{};
    quantize(values, count, scale, [&](int i, Ints whole) {
      sums += (Bits)whole;
      store_int8(packed + kHeader + i, whole);
    });
    store(packed, RowHeader{scale, -fold(sums, kPlus) * kOffset});
  }
};

// For a processor that is neither x86 nor Arm.
struct PlainInt16Dot : Int16Rows {
  static constexpr int kRows = kUnfusedRows;

  static ELMO_FAST_INLINE Sum add(Sum sum, Ints row, Ints weights) {
    const auto low = [](Ints pair) { return (Ints)((Bits)pair << 16) >> 16; };
    return sum + (Bits)(low(row) * low(weights)) + (Bits)((row >> 16) * (weights >> 16));
  }
};

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
