// Intel's matrix units (AMX), for int8 and int16 products of many rows.
//
// They read the same packed weights and rows as the VNNI kernels, which still take few rows. Sums
// of whole numbers are exact, so both give the same bits.
//
// AMX has eight tile registers of 16 rows by 64 bytes. `tdpbsud` multiplies a tile of signed bytes,
// which holds 16 words of 16 rows, by a tile of unsigned bytes, which holds those words of one
// vector of a panel. Here registers 0 to 3 hold sums, 4 and 5 hold rows, and 6 and 7 hold weights.
#pragma once

#include "product.h"
#include "x86.h"

// gcc's intrinsics do not tell the compiler what memory they touch.
#define ELMO_FAST_LOAD_TILE(tile, from, stride) \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(from), "r"(ptrdiff_t{stride}) : "memory")
#define ELMO_FAST_STORE_TILE(tile, to, stride)        \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" \
               :                                      \
               : "r"(to), "r"(ptrdiff_t{stride})      \
               : "memory")
#define ELMO_FAST_MULTIPLY_TILES(sums, rows, weights) \
  asm volatile("tdpbsud %%tmm" #weights ", %%tmm" #rows ", %%tmm" #sums::)

namespace elmo_fast::cpu::ELMO_FAST_ISA {

constexpr int kAmxRows = 16, kAmxWords = 16;

// Holds the tile registers. Giving them back spares the system from saving them at every switch.
struct TileRegisters {
  TileRegisters() {
    static constexpr struct alignas(kCacheLine) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } kShapes{};
    asm volatile("ldtilecfg (%0)" ::"r"(&kShapes), "m"(kShapes));
  }
  ~TileRegisters() { asm volatile("tilerelease"); }
};

// The offset makes every weight positive, so that both of its bytes can be read as unsigned.
struct OffsetInt16Dot : Int16Dot {
  static constexpr int kWeightOffset = kInt16Largest + 1;

  static void pack_block(const float* values, int count, char* packed) {
    Int16Dot::pack_block(values, count, packed);
    uint32_t sum = 0;
    for (int i = 0; i < count; ++i) sum += load<int16_t>(packed + kHeader + 2 * i);
    store(packed + offsetof(RowHeader, first_sum), -sum * kWeightOffset);
  }
};

// int16 takes three passes. With an input of 256 xh + xl and a weight of 256 wh + wl, they sum
// xh wh, then xh wl + xl wh, then xl wl. This gives the bytes that meet (wl, wh) in each pass.
ELMO_FAST_INLINE Ints bytes_for_pass(Ints inputs, int pass) {
  using Halves = uint16_t __attribute__((vector_size(kVectorBytes)));
  const Halves low = (Halves)inputs & 0xff, high = ((Halves)inputs + 128) >> 8;
  return (Ints)(pass == 0 ? high << 8 : pass == 1 ? high | low << 8 : low);
}

template <typename Vnni>
struct Amx : Vnni {
  static constexpr int kWordMultiple = kAmxWords, kPasses = Vnni::kDepth == 2 ? 3 : 1;
  static constexpr int kRowBytes = 4 * kBlockDepth / Vnni::kDepth + kCacheLine;  // odd, in lines
  using RowBytes = char[2 * kAmxRows][kRowBytes];
  using Sums = Bits[2 * kAmxRows][kPanelVectors];

  // The words that pad a row must be zeros, because those that pad the weights hold the offset.
  static void pack_block(const float* values, int count, char* packed) {
    const int last_vector = (count - 1) / (kAmxWords * Vnni::kDepth);
    store(packed + Vnni::kHeader + last_vector * kVectorBytes, Ints{});
    Vnni::pack_block(values, count, packed);
  }

  static void multiply_many(const Tile& given, int count) {
    const Tile tile = given;  // or every store would force a reload
    const TileRegisters registers;
    alignas(kCacheLine) RowBytes bytes;
    Sums sums[kPasses];
    const char* ahead = tile.prefetch;
    const int rounds = (count + 2 * kAmxRows - 1) / (2 * kAmxRows) * kPasses * kPanelVectors / 2;
    const int lines_ahead = (tile.prefetch_step * kAmxWords / kCacheLine + rounds - 1) / rounds;

    for (int first = 0; first < count; first += 2 * kAmxRows) {
      const int height = count - first < 2 * kAmxRows ? count - first : 2 * kAmxRows;
      ELMO_FAST_UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        // A tile's rows must be evenly spaced. Those past the height give sums that nobody reads.
        for (int r = 0; r < height; ++r) {
          const char* const row = tile.rows[first + r] + tile.row_offset + Vnni::kHeader;
          for (int at = 0; at < 4 * tile.words; at += kVectorBytes) {
            const Ints inputs = load<Ints>(row + at);
            store(bytes[r] + at, kPasses == 1 ? inputs : bytes_for_pass(inputs, pass));
          }
        }
        for (int v = 0; v < kPanelVectors; v += 2) {
          sum_two_vectors(tile, bytes, height > kAmxRows, v, sums[pass], ahead, lines_ahead);
        }
      }
      for (int r = 0; r < height; ++r) {
        const char* const row = tile.rows[first + r] + tile.row_offset;
        Bits totals[kPanelVectors] = {};
        ELMO_FAST_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          for (const Sums& of_pass : sums) totals[v] = (totals[v] << 8) + of_pass[r][v];
          totals[v] += load<RowHeader>(row).first_sum;
        }
        finish_row<Vnni>(tile, row, tile.outputs[first + r], 0, totals);
      }
    }
  }

  static int64_t exercise(int64_t rounds) {
    const TileRegisters registers;
    for (int64_t round = 0; round < rounds; round += 4) {
      ELMO_FAST_MULTIPLY_TILES(0, 4, 6);
      ELMO_FAST_MULTIPLY_TILES(1, 4, 7);
      ELMO_FAST_MULTIPLY_TILES(2, 5, 6);
      ELMO_FAST_MULTIPLY_TILES(3, 5, 7);
    }
    return 2 * rounds * kAmxRows * kLanes * kAmxWords * Vnni::kDepth / kPasses;
  }

  // Multiplies one tile of rows, or two, by the panel's vectors `v` and `v + 1`.
  static ELMO_FAST_INLINE void sum_two_vectors(const Tile& tile, const RowBytes& bytes,
                                               bool two_tiles, int v, Sums& sums,
                                               const char*& ahead, int lines_ahead) {
    asm volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
    for (int word = 0; word < tile.words; word += kAmxWords) {
      const char* const weights = tile.weights + word * kWordBytes + v * kVectorBytes;
      ELMO_FAST_LOAD_TILE(4, bytes[0] + 4 * word, kRowBytes);
      ELMO_FAST_LOAD_TILE(6, weights, kWordBytes);
      ELMO_FAST_MULTIPLY_TILES(0, 4, 6);
      ELMO_FAST_LOAD_TILE(7, weights + kVectorBytes, kWordBytes);
      ELMO_FAST_MULTIPLY_TILES(1, 4, 7);
      if (two_tiles) {
        ELMO_FAST_LOAD_TILE(5, bytes[kAmxRows] + 4 * word, kRowBytes);
        ELMO_FAST_MULTIPLY_TILES(2, 5, 6);
        ELMO_FAST_MULTIPLY_TILES(3, 5, 7);
      }
      for (int i = 0; i < lines_ahead; ++i, ahead += kCacheLine) __builtin_prefetch(ahead, 0, 2);
    }
    ELMO_FAST_STORE_TILE(0, &sums[0][v], kWordBytes);
    ELMO_FAST_STORE_TILE(1, &sums[0][v + 1], kWordBytes);
    if (!two_tiles) return;
    ELMO_FAST_STORE_TILE(2, &sums[kAmxRows][v], kWordBytes);
    ELMO_FAST_STORE_TILE(3, &sums[kAmxRows][v + 1], kWordBytes);
  }
};

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
