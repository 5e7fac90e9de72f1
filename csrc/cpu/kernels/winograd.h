// Winograd's inner product, for processors that add and multiply in separate units.
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for a row and once for an output. Of every four words the
// first two go this way, so three multiplications and two additions do the work of four.
#pragma once

#include "dots.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

// For int16, where the sums wrap and the result is exactly that of the plain product.
template <typename Plain>
struct Winograd : Plain {
  using Sum = typename Plain::Sum;
  static constexpr int kRows = kFusedRows - 1;  // the additions take registers
  static constexpr int kWordMultiple = 4;
  static constexpr bool kWinograd = true;

  static ELMO_FAST_INLINE Sum add_product(Sum sum, Ints a, Ints b) {
    return Plain::add(sum, a, Plain::weights(b, 0));
  }

  static void pack_block(const float* values, int count, char* packed) {
    using Longs = uint64_t __attribute__((vector_size(kVectorBytes)));
    Plain::pack_block(values, count, packed);
    const auto* const words = reinterpret_cast<const float*>(packed + Plain::kHeader);
    const int filled = (count + Plain::kDepth - 1) / Plain::kDepth;
    Sum terms{};
    for (int i = 0; i < filled; i += kLanes) {
      const Ints some = (Ints)load_some(words + i, filled - i);
      terms = add_product(terms, some, (Ints)((Longs)some >> 32));
    }
    for (int lane = 4; lane < kLanes; lane += 4) terms[0] += terms[lane];
    store(packed + offsetof(RowHeader, first_sum), -terms[0]);
  }

  static void start_sums(const char* weights, int words, void* first_sums) {
    for (int at = 0; at < kWordBytes; at += kVectorBytes) {
      Sum terms{};
      for (int word = 0; word < words; word += 4) {
        const char* const pair = weights + word * kWordBytes + at;
        terms = add_product(terms, load<Ints>(pair), load<Ints>(pair + kWordBytes));
      }
      store(static_cast<char*>(first_sums) + at, -terms);
    }
  }
};

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
