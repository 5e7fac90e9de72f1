// outputs[r] = rows[r] x panel + addend, for a tile of rows whose sums stay in registers.
//
// Each output is summed in the order of its inputs, whatever the tile's height, so a row's result
// does not depend on its company.
#pragma once

#include "float24.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

template <typename Dot>
constexpr int kBlockBytes =
    Dot::kHeader + kBlockDepth / Dot::kDepth * Dot::kParts * Dot::kPlanes * 4;

// Keeps gcc from stepping a pointer for each row, where one index serves them all.
ELMO_FAST_INLINE ptrdiff_t one_index(ptrdiff_t at) {
  asm("" : "+r"(at));
  return at;
}

#if defined(ELMO_FAST_AMD)
constexpr int kPrefetchLocality =
    3;  // into L1, which keeps more reads in flight on these processors
#else
constexpr int kPrefetchLocality = 2;  // into L2
#endif

// Brings `Tile::prefetch` into cache as a tile goes through its words.
template <typename Dot, int kRows, int kVectors>
class Prefetcher {
 public:
  ELMO_FAST_INLINE Prefetcher(const Tile& tile, int first_vector)
      : step_(tile.prefetch_step * kVectors / kPanelVectors),
        ahead_(reinterpret_cast<uintptr_t>(tile.prefetch) +
               first_vector / kVectors * step_ * tile.words) {}

  template <int kWords>
  ELMO_FAST_INLINE void pass() {
    // A low tile reads so fast that a second stream only takes bandwidth from the first.
    // Three-byte weights come with their own next lines to fetch, which is no second stream.
    if (!Dot::kThreeBytes && kRows < 4 && kRows < Dot::kRows && kVectors == kPanelVectors) return;
    fetch(0);
    if (kWords * step_ > kCacheLine) {  // only where few tiles share the fetching
      constexpr int kBytes = kWords * (Dot::kThreeBytes ? 3 : kVectors) * kVectorBytes;
      ELMO_FAST_UNROLL for (int at = kCacheLine; at < kBytes; at += kCacheLine) fetch(at);
    }
    ahead_ += kWords * step_;
  }

 private:
  ELMO_FAST_INLINE void fetch(int at) const {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead_ + at), 0, kPrefetchLocality);
  }

  const ptrdiff_t step_;
  uintptr_t ahead_;
};

template <typename Dot, int kRows, int kVectors>
ELMO_FAST_INLINE void sum_words(const Tile& tile, int first_vector, const char* (&rows)[kRows],
                                typename Dot::Sum (&sums)[kRows][kVectors]) {
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = typename Dot::Sum{};
      if constexpr (Dot::kHeader != 0) sums[r][v] += load<RowHeader>(rows[r]).first_sum;
    }
  }
  Prefetcher<Dot, kRows, kVectors> prefetcher(tile, first_vector);
  const char* panel = tile.weights + first_vector * kVectorBytes;
  const ptrdiff_t end = Dot::kHeader + 4 * Dot::kParts * tile.words;
  ptrdiff_t at = Dot::kHeader;
  const auto add_word = [&]() __attribute__((always_inline)) {
    ELMO_FAST_UNROLL for (int part = 0; part < Dot::kParts; ++part, at += 4) {
      const auto add = [&](int r, int v) __attribute__((always_inline)) {
        const auto weights = Dot::weights(load<Ints>(panel + v * kVectorBytes), part);
        sums[r][v] = Dot::add(sums[r][v], Dot::row(rows[r] + at), weights);
      };
      // The operands of the inner loop stay in registers, so it takes the side that has fewer.
      ELMO_FAST_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
        if constexpr (kVectors < kPanelVectors) {
          add(i / kVectors, i % kVectors);
        } else {
          add(i % kRows, i / kRows);
        }
      }
    }
    panel += kWordBytes;
  };
  // Where a product takes two instructions or more, the loop's own would crowd them out.
  if constexpr (Dot::kUnrolled && kRows == Dot::kRows) {
    for (; at + 4 * 4 <= end; at = one_index(at)) {
      prefetcher.template pass<4>();
      add_word(), add_word(), add_word(), add_word();
    }
    if (at == end) return;
  }
  do {
    prefetcher.template pass<1>();
    add_word();
  } while ((at = one_index(at)) < end);
}

// The same for weights of three bytes.
template <typename Dot, int kRows>
ELMO_FAST_INLINE void sum_float24(const Tile& tile, const char* (&rows)[kRows],
                                  Floats (&sums)[kRows][kPanelVectors]) {
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (Floats& sum : sums[r]) sum = Floats{};
  }
  Prefetcher<Dot, kRows, kPanelVectors> prefetcher(tile, 0);
  const char* panel = tile.weights;
  float* copy = tile.copy;
  const ptrdiff_t end = 4 * tile.words;
  for (ptrdiff_t at = 0; at < end; at = one_index(at + 4), panel += kFloat24WordBytes) {
    prefetcher.template pass<1>();
    Floats weights[kPanelVectors];
    read_float24_word(panel, weights);
    ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
      const Ints row = Dot::row(rows[r] + at);
      ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        sums[r][v] = Dot::add(sums[r][v], row, weights[v]);
      }
    }
    if constexpr (Dot::kWritesCopy) {
      ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) store(copy + v * kLanes, weights[v]);
      copy += kPanelWidth;
    }
  }
}

// The same by Winograd's product.
template <typename Dot, int kRows>
ELMO_FAST_INLINE void sum_quads(const Tile& tile, const char* (&rows)[kRows],
                                typename Dot::Sum (&sums)[kRows][kPanelVectors]) {
  using Sum = typename Dot::Sum;
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[r][v] = load<Sum>(tile.scales + kPanelWidth + v * kLanes) +
                   (Sum)Dot::row(rows[r] + offsetof(RowHeader, first_sum));
    }
  }
  Prefetcher<Dot, kRows, kPanelVectors> prefetcher(tile, 0);
  const char* panel = tile.weights;
  const ptrdiff_t end = Dot::kHeader + 4 * tile.words;
  for (ptrdiff_t at = Dot::kHeader; at < end; at = one_index(at + 4 * 4), panel += 4 * kWordBytes) {
    ELMO_FAST_UNROLL for (int word = 1; word < 4; ++word) {
      if (word == 2) prefetcher.template pass<4>();
      ELMO_FAST_UNROLL for (int i = 0; i < kRows * kPanelVectors; ++i) {
        const int r = i / kPanelVectors, v = i % kPanelVectors;
        const auto a = [&](int k) { return Dot::row(rows[r] + at + 4 * k); };
        const auto b = [&](int k) { return load<Ints>(panel + k * kWordBytes + v * kVectorBytes); };
        Sum& sum = sums[r][v];
        sum = word == 1 ? Dot::add_product(sum, Dot::plus(a(0), b(1)), Dot::plus(a(1), b(0)))
                        : Dot::add_product(sum, a(word), b(word));
      }
    }
  }
}

// The same for instructions that take two rows, two outputs and two words. A last odd row is
// paired with itself.
template <typename Dot, int kRows>
ELMO_FAST_INLINE void sum_pairs(const Tile& tile, const char* (&rows)[kRows],
                                typename Dot::Sum (&sums)[kRows][kPanelVectors]) {
  using Longs = uint64_t __attribute__((vector_size(kVectorBytes)));
  constexpr int kPairs = (kRows + 1) / 2, kColumns = 2 * kPanelVectors;
  typename Dot::Sum squares[kPairs][kColumns] = {};
  Prefetcher<Dot, kRows, kPanelVectors> prefetcher(tile, 0);
  const char* panel = tile.weights;
  const ptrdiff_t end = Dot::kHeader + 4 * tile.words;
  for (ptrdiff_t at = Dot::kHeader; at < end; at += 8, panel += 2 * kWordBytes) {
    prefetcher.template pass<2>();
    ELMO_FAST_UNROLL for (int c = 0; c < kColumns; ++c) {
      const Ints weights = load<Ints>(panel + c * kVectorBytes);
      ELMO_FAST_UNROLL for (int p = 0; p < kPairs; ++p) {
        const char *upper = rows[2 * p], *lower = rows[2 * p + (2 * p + 1 < kRows)];
        const Longs pair{load<uint64_t>(upper + at), load<uint64_t>(lower + at)};
        squares[p][c] = Dot::add(squares[p][c], (Ints)pair, weights);
      }
    }
  }
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const Longs left = (Longs)squares[r / 2][2 * v], right = (Longs)squares[r / 2][2 * v + 1];
      sums[r][v] = (typename Dot::Sum)Longs{left[r % 2], right[r % 2]};
    }
  }
}

ELMO_FAST_INLINE Floats to_floats(Floats sums) { return sums; }
ELMO_FAST_INLINE Floats to_floats(Bits sums) { return __builtin_convertvector((Ints)sums, Floats); }

// Scales one row's sums, from `first_vector` on, and writes them with the addend.
template <typename Dot, int kVectors>
ELMO_FAST_INLINE void finish_row(const Tile& tile, const char* row, float* output, int first_vector,
                                 const typename Dot::Sum (&sums)[kVectors]) {
  const int first = first_vector * kLanes;
  const float* const addend = tile.accumulate ? output : tile.bias;
  Floats results[kVectors];
  ELMO_FAST_UNROLL for (int v = 0; v < kVectors; ++v) {
    results[v] = to_floats(sums[v]);
    // The weights' scale comes first: a huge row's would overflow, though the result does not.
    if (Dot::kHeader != 0 || tile.scales) results[v] *= load(tile.scales + first + v * kLanes);
    if (Dot::kHeader != 0) results[v] *= load<RowHeader>(row).scale;
  }
  if (addend) {
    ELMO_FAST_UNROLL for (int v = 0; v < kVectors; ++v) {
      results[v] += load(addend + first + v * kLanes);
    }
  }
  ELMO_FAST_UNROLL for (int v = 0; v < kVectors; ++v) {
    store(output + first + v * kLanes, results[v]);
  }
}

// The tile's kVectors vectors of outputs from `first_vector` on.
template <typename Dot, int kRows, int kVectors>
__attribute__((noinline)) void multiply_tile(const Tile& tile, int first_vector) {
  if (kVectors == kPanelVectors) first_vector = 0;
  const char* rows[kRows];
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r] + tile.row_offset;
  typename Dot::Sum sums[kRows][kVectors];
  if constexpr (Dot::kWinograd) {
    sum_quads<Dot>(tile, rows, sums);
  } else if constexpr (Dot::kThreeBytes) {
    sum_float24<Dot>(tile, rows, sums);
  } else if constexpr (Dot::kWordsTogether == 2) {
    sum_pairs<Dot>(tile, rows, sums);
  } else {
    sum_words<Dot>(tile, first_vector, rows, sums);
  }
  // Left to see through to the epilogue, gcc keeps two copies of each sum and spills them.
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = concealed(sums[r][v]);
  }

  const Tile copy = tile;  // or every store would force a reload
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    finish_row<Dot>(copy, rows[r], copy.outputs[r], first_vector, sums[r]);
  }
}

template <typename Dot, int kRows = Dot::kRows>
void multiply(const Tile& tile, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply<Dot, kRows - 1>(tile, rows);
  }
  constexpr int kVectors = kRows > Dot::kWideRows ? kPanelVectors / 2 : kPanelVectors;
  for (int v = 0; v < kPanelVectors; v += kVectors) multiply_tile<Dot, kRows, kVectors>(tile, v);
}

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
