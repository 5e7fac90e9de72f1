#include "matrix.h"

#include <cmath>
#include <cstring>

#include "checks.h"

namespace elmo_fast::cpu {
namespace {

constexpr int kMaxSize = 1 << 22;

uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

float float_of(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

uint32_t bfloat16_of(float value) {
  const uint32_t bits = bits_of(value);
  return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

// Rounded up to 16 significant bits. A weight times it is then exact, so that unpacked weights
// pack to the same bits again.
float int8_scale(uint32_t largest_magnitude) {
  const float scale = float_of(largest_magnitude) / 127;
  if (!std::isfinite(scale)) return NAN;
  return scale < 1e-30f ? 0 : float_of((bits_of(scale) + 0xff) & ~0xffu);
}

uint32_t int8_of(float scaled, int offset) { return (bits_of(scaled + 0x1.8p23f) + offset) & 0xff; }

}  // namespace

Matrix::Matrix(const Kernels& kernels, Precision precision, const MatrixView& weights,
               const float* bias, int gates, std::shared_ptr<Arena> arena, const Team& team)
    : kernels_(kernels),
      precision_(precision),
      outputs_(weights.outputs),
      inputs_(weights.inputs),
      gates_(gates),
      arena_(std::move(arena)) {
  require(gates == 1 || gates == 2 || gates == 4, "gates must be 1, 2 or 4");
  require(outputs_ > 0 && inputs_ > 0 && outputs_ <= kMaxSize && inputs_ <= kMaxSize,
          "the matrix is empty or too large");
  require(outputs_ % gates == 0, "the matrix's outputs are no multiple of its gates");
  const int width = panel_width();
  panels_ = divide_up(outputs_ / gates, width / gates);
  blocks_ = divide_up(inputs_, kBlockDepth);
  panel_bytes_ = ptrdiff_t{4} * width * divide_up(inputs_, depth_per_word());

  weights_ = arena_->take<char>(panels_ * panel_bytes_);
  if (precision == kInt8) scales_ = arena_->take<float>(size_t{1} * panels_ * blocks_ * width);
  if (bias) {
    bias_ = arena_->take<float>(panels_ * width);
    for (int column = 0; column < panels_ * width; ++column) {
      const int output = output_at(column / width, column % width);
      bias_[column] = output < 0 ? 0 : bias[output];
    }
  }
  team.for_each(panels_ * blocks_,
                [&](int task) { pack_block(weights, task / blocks_, task % blocks_); });
}

int Matrix::output_at(int panel, int column) const {
  const int lanes = kernels_.lanes, run = outputs_ / gates_;
  const int vector = panel * kPanelVectors + column / lanes;
  const int unit = vector / gates_ * lanes + column % lanes;
  return unit < run ? vector % gates_ * run + unit : -1;
}

ptrdiff_t Matrix::offset(int panel, int block) const {
  return panel * panel_bytes_ + ptrdiff_t{block} * (kBlockDepth >> precision_) * 4 * panel_width();
}

float* Matrix::scales(int panel, int block) const {
  return scales_ ? scales_ + (ptrdiff_t{panel} * blocks_ + block) * panel_width() : nullptr;
}

Span Matrix::weights(int panel, int block) const {
  if (panel >= panels_ || block >= blocks_) return {};
  return {weights_ + offset(panel, block), ptrdiff_t{4} * panel_width() * words(block)};
}

void Matrix::pack_block(const MatrixView& weights, int panel, int block) {
  const int width = panel_width(), lanes = kernels_.lanes, inputs = depth(block);
  const int padded = words(block) * depth_per_word();
  float values[kBlockDepth][kMaxPanelWidth];
  std::memset(values, 0, padded * sizeof values[0]);
  for (int first = 0; first < width; first += lanes) {
    int count = 0;
    while (count < lanes && output_at(panel, first + count) >= 0) ++count;
    if (count == 0) continue;
    const float* source = weights.data + output_at(panel, first) * weights.output_stride +
                          block * kBlockDepth * weights.input_stride;
    for (int k = 0; k < inputs; ++k) {
      for (int j = 0; j < count; ++j) {
        values[k][first + j] = source[k * weights.input_stride + j * weights.output_stride];
      }
    }
  }

  float inverses[kMaxPanelWidth];
  if (precision_ == kInt8) {
    uint32_t largest[kMaxPanelWidth] = {};
    for (int k = 0; k < inputs; ++k) {
      for (int j = 0; j < width; ++j) {
        largest[j] = std::max(largest[j], bits_of(values[k][j]) & INT32_MAX);
      }
    }
    for (int j = 0; j < width; ++j) {
      const float scale = scales(panel, block)[j] = int8_scale(largest[j]);
      inverses[j] = scale == 0 ? 0 : 1 / scale;
    }
  }

  const int shift = product().weight_offset;
  auto* word = reinterpret_cast<uint32_t*>(weights_ + offset(panel, block));
  for (int k = 0; k < padded; k += depth_per_word(), word += width) {
    if (precision_ == kFloat32) {
      std::memcpy(word, values[k], 4 * width);
    } else if (precision_ == kBfloat16) {
      for (int j = 0; j < width; ++j) {
        word[j] = bfloat16_of(values[k][j]) | bfloat16_of(values[k + 1][j]) << 16;
      }
    } else {
      for (int j = 0; j < width; ++j) {
        const auto byte = [&](int i) { return int8_of(values[k + i][j] * inverses[j], shift); };
        word[j] = byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
      }
    }
  }
}

void Matrix::unpack(float* weights, const Team& team) const {
  team.for_each(panels_ * blocks_,
                [&](int task) { unpack_block(weights, task / blocks_, task % blocks_); });
}

void Matrix::unpack_block(float* weights, int panel, int block) const {
  const int width = panel_width(), shift = product().weight_offset;
  const auto* packed = reinterpret_cast<const uint32_t*>(weights_ + offset(panel, block));
  for (int j = 0; j < width; ++j) {
    const ptrdiff_t output = output_at(panel, j);
    if (output < 0) continue;
    float* row = weights + output * inputs_ + block * kBlockDepth;
    for (int k = 0; k < depth(block); ++k) {
      const uint32_t word = packed[(k >> precision_) * width + j];
      if (precision_ == kInt8) {
        row[k] = static_cast<int8_t>((word >> k % 4 * 8) - shift) * scales(panel, block)[j];
      } else {
        row[k] = float_of(precision_ == kFloat32 ? word : word >> k % 2 * 16 << 16);
      }
    }
  }
}

void Matrix::multiply(int panel, const char* const* rows, float* const* outputs, int count,
                      Span next) const {
  for (int block = 0; block < blocks_; ++block) {
    const Span ahead = block + 1 < blocks_ ? weights(panel, block + 1) : next;
    multiply_block(panel, block, rows, outputs, count, ahead, block > 0);
  }
}

void Matrix::multiply_block(int panel, int block, const char* const* rows, float* const* outputs,
                            int count, Span next, bool accumulate) const {
  const Product& kernel = product();
  int tiles = divide_up(count, kernel.tile_rows);
  Tile tile{rows,
            ptrdiff_t{block} * kernel.block_bytes,
            outputs,
            weights_ + offset(panel, block),
            words(block),
            scales(panel, block),
            bias_ && block == 0 ? bias_ + panel * panel_width() : nullptr,
            accumulate,
            next.start,
            0};
  if (tiles)
    tile.prefetch_step = std::min<int>(4 * panel_width(), next.bytes / (tiles * tile.words));
  if (!next.start) tile.prefetch = tile.weights;
  // Tiles of even height: a last one of a single row would run at a fraction of the speed.
  for (; tiles; --tiles) {
    const int height = divide_up(count, tiles);
    kernel.multiply(tile, height);
    tile.rows += height;
    tile.outputs += height;
    tile.prefetch += tile.prefetch_step * tile.words;
    count -= height;
  }
}

PackedRows::PackedRows(const Matrix& matrix, int rows, Arena& arena)
    : product_(matrix.product()),
      width_(matrix.inputs()),
      stride_(matrix.packed_row_bytes()),
      data_(arena.take<char>(rows * stride_)) {}

void PackedRows::pack(int row, const float* values) const {
  for (int block = 0; block * kBlockDepth < width_; ++block) pack_block(row, block, values);
}

void PackedRows::pack_block(int row, int block, const float* values) const {
  const int first = block * kBlockDepth;
  product_.pack_block(values + first, std::min(kBlockDepth, width_ - first),
                      data_ + row * stride_ + block * product_.block_bytes);
}

}  // namespace elmo_fast::cpu
