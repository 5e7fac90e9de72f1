// outputs[r] = rows[r] x panel + addend, for a tile of rows whose sums stay in registers.
//
// Each output is summed in the order of its inputs, whatever the tile's height, so a row's result
// does not depend on its company.
#pragma once

#include "dots.h"

namespace elmo_fast::cpu::ELMO_FAST_ISA {

template <typename Dot>
constexpr int kBlockBytes = Dot::kHeader + kBlockDepth / Dot::kDepth * Dot::kParts * 4;

template <typename Dot, int kRows>
__attribute__((noinline)) void multiply_tile(const Tile& tile) {
  const char* rows[kRows];
  typename Dot::Sum sums[kRows][kPanelVectors];
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = tile.rows[r] + tile.row_offset;
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[r][v] = typename Dot::Sum{};
      if constexpr (Dot::kWeightOffset != 0) sums[r][v] = broadcast(load<int32_t>(rows[r] + 4));
    }
  }

  const char* panel = tile.weights;
  auto ahead = reinterpret_cast<uintptr_t>(tile.prefetch);
  constexpr int kLinesInWord = kPanelVectors * kVectorBytes / kCacheLine;
  // A low tile reads so fast that a second stream only takes bandwidth from the first.
  constexpr int kPrefetches = kRows >= 4 || kRows == Dot::kRows ? kLinesInWord : 0;
  const ptrdiff_t step = tile.prefetch_step;
  const ptrdiff_t end = Dot::kHeader + 4 * Dot::kParts * tile.words;
  ptrdiff_t at = Dot::kHeader;
  do {
    ELMO_FAST_UNROLL for (int line = 0; line < kPrefetches; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * kCacheLine), 0, 2);
    }
    ahead += step;
    ELMO_FAST_UNROLL for (int part = 0; part < Dot::kParts; ++part, at += 4) {
      ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const auto weights = Dot::weights(load<Ints>(panel + v * kVectorBytes), part);
        ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r][v] = Dot::add(sums[r][v], broadcast(load<int32_t>(rows[r] + at)), weights);
        }
      }
    }
    panel += kPanelVectors * kVectorBytes;
  } while (at < end);
  // Left to see through to the epilogue, gcc keeps two copies of each sum and spills them.
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] = concealed(sums[r][v]);
  }

  const float *const scales = tile.scales, *const bias = tile.bias;
  const bool accumulate = tile.accumulate;
  ELMO_FAST_UNROLL for (int r = 0; r < kRows; ++r) {
    float* const output = tile.outputs[r];
    const float* const addend = accumulate ? output : bias;
    Floats results[kPanelVectors];
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      results[v] = __builtin_convertvector(sums[r][v], Floats);
      if constexpr (Dot::kHeader != 0) results[v] *= load<float>(rows[r]);
      if constexpr (Dot::kDepth == 4) results[v] *= load(scales + v * kLanes);
    }
    if (addend) {
      ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        results[v] += load(addend + v * kLanes);
      }
    }
    ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) store(output + v * kLanes, results[v]);
  }
}

template <typename Dot, int kRows = Dot::kRows>
void multiply(const Tile& tile, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply<Dot, kRows - 1>(tile, rows);
  }
  multiply_tile<Dot, kRows>(tile);
}

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
