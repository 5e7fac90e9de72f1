// Float32 weights in three bytes each. A few rows are multiplied as fast as their weights can be
// read from memory, so a quarter fewer bytes is time saved.
//
// A weight is a whole number times a power of two that the weights of one output share. A panel's
// word has four vectors of these numbers, and they are stored in three, a, b and c:
//
//   first = a     second = b     third = c     fourth = (a << 24) ^ (b << 16) ^ (c << 8)
//
// The low bytes of a, b and c are chosen to give the fourth. Their top 24 bits are then chosen to
// come nearest to the other three, so every weight is within half of one 24-bit step.
//
// Multiplying by a power of two is exact. A row therefore gets the same bits from a tile that reads
// these numbers as from one that reads the float32 weights that they stand for.
#pragma once

#include "dots.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

constexpr int kFloat24WordBytes = 3 * kVectorBytes;

template <bool kCopy>
struct Float24Dot : FloatDot<1> {
  static constexpr int kRows = kFusedRows == 6 ? 6 : 2;  // the four vectors must stay in registers
  static constexpr bool kThreeBytes = true, kWritesCopy = kCopy;
};

ELMO_FAST_INLINE void read_float24_word(const void* word, Floats (&numbers)[kPanelVectors]) {
  // Without `concealed`, gcc would load each vector twice.
  const auto vector = [&](int v) { return concealed(load<Bits>((const Bits*)word + v)); };
  const Bits a = vector(0), b = vector(1), c = vector(2);
  const Bits whole[] = {a, b, c, a << 24 ^ b << 16 ^ c << 8};
  ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    numbers[v] = __builtin_convertvector((Ints)whole[v], Floats);
  }
}

ELMO_FAST_INLINE void write_float24_word(const float* weights, const float* scales, void* word) {
  const auto nearest = [&](int v, Bits low_byte) {
    const Floats scale = load(scales + v * kLanes);
    const Floats exact = scale == 0 ? scale : load(weights + v * kLanes) / scale;
    const Bits whole = (Bits) __builtin_convertvector(exact, Ints);
    return ((whole + 128 - (low_byte & 0xff)) & ~0xffu) | (low_byte & 0xff);
  };
  const Bits fourth = nearest(3, Bits{});
  const Bits c = nearest(2, fourth >> 8);
  const Bits b = nearest(1, (fourth ^ c << 8) >> 16);
  const Bits a = nearest(0, (fourth ^ c << 8 ^ b << 16) >> 24);
  store((Bits*)word, a), store((Bits*)word + 1, b), store((Bits*)word + 2, c);
}

ELMO_FAST_INLINE Floats magnitude(Floats x) { return (Floats)((Bits)x & 0x7fffffff); }

// The power of two at or below |x|, as bits that order as the powers do. NaN counts as infinity.
ELMO_FAST_INLINE Ints power_of(Floats x) { return (Ints)x & 0x7f800000; }

// Judges the rounding for each output, and for each input, against the size of its own weights. One
// outlier coarsens all the other weights of its output. And an input whose weights are all tiny may
// have values that are larger by as much.
inline bool fits_float24(const float* weights, int words, float* scales) {
  constexpr float kLimit = 4e-7f;  // about the relative error of a float32 sum over one block
  Ints powers[kPanelVectors] = {}, powers_after[kPanelVectors] = {};
  for (int i = 0; i < words * kPanelVectors; ++i) {
    Ints& power = powers[i % kPanelVectors];
    power = kLarger(power, power_of(load(weights + i * kLanes)));
  }
  for (int j = 0; j < kPanelWidth; ++j) {
    const float power = ((Floats)powers[j / kLanes])[j % kLanes];
    if (power != 0 && !(power > 1e-25f && power < 1e25f)) return false;
    scales[j] = power * 0x1p-30f;
  }

  // The sum of (relative error / kLimit)^2 - 1, which is negative if the mean square is in bounds.
  struct Excess {
    float sum = 0;
    void add(float error, float size) {
      if (size != 0) sum += (error / size / kLimit) * (error / size / kLimit) - 1;
    }
  } of_inputs, of_outputs;
  Floats errors[kPanelVectors] = {}, sizes[kPanelVectors] = {};
  for (int word = 0; word < words; ++word, weights += kPanelWidth) {
    Bits stored[3];
    Floats numbers[kPanelVectors], input_error{}, input_size{};
    write_float24_word(weights, scales, stored);
    read_float24_word(stored, numbers);
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const Floats exact = load(weights + v * kLanes);
      const Floats rounded = numbers[v] * load(scales + v * kLanes);
      const Floats error = magnitude(rounded - exact), size = magnitude(exact);
      errors[v] += error, sizes[v] += size, input_error += error, input_size += size;
      powers_after[v] = kLarger(powers_after[v], power_of(rounded));
    }
    of_inputs.add(fold(input_error, kPlus), fold(input_size, kPlus));
  }
  for (int j = 0; j < kPanelWidth; ++j) {
    const int v = j / kLanes, lane = j % kLanes;
    // Packing the rounded weights again, as a pickle does, must find the same scale.
    if (powers_after[v][lane] != powers[v][lane]) return false;
    of_outputs.add(errors[v][lane], sizes[v][lane]);
  }
  return of_inputs.sum <= 0 && of_outputs.sum <= 0;
}

inline void pack_float24(const float* weights, int words, const float* scales, char* packed) {
  for (int word = 0; word < words; ++word) {
    write_float24_word(weights + word * kPanelWidth, scales, packed + word * kFloat24WordBytes);
  }
}

inline void unpack_float24(const char* packed, int words, const float* scales, void* weights) {
  for (int word = 0; word < words; ++word) {
    Floats numbers[kPanelVectors];
    read_float24_word(packed + word * kFloat24WordBytes, numbers);
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      store((Floats*)weights + word * kPanelVectors + v, numbers[v] * load(scales + v * kLanes));
    }
  }
}

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
