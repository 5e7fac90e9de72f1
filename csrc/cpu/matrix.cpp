#include "matrix.h"

#include <optional>
#include <utility>

#include "checks.h"
#include "rounding.h"

namespace elmo_fast::cpu {
namespace {

constexpr int kMaxSize = 1 << 22;
constexpr int kReadAheadWords = 96;
// With fewer rows, writing out a copy of three-byte weights costs more than it saves.
constexpr int kLeastRowsToCopy = 14;

// `count` words of kDepth codes each.
template <int kDepth>
void join_codes(const uint32_t* codes, int count, uint32_t offset, uint32_t* words) {
  constexpr int kBits = 32 / kDepth;
  for (int i = 0; i < count; ++i) {
    uint32_t word = 0;
    for (int part = 0; part < kDepth; ++part) {
      word |= ((codes[i * kDepth + part] + offset) & UINT32_MAX >> (32 - kBits)) << part * kBits;
    }
    words[i] = word;
  }
}

// Takes `count` rows through the tile's weights, and brings `next` into cache meanwhile.
void multiply_tiles(const Product& product, Tile& tile, int count, Span next) {
  if (!count) return;
  const bool at_once =
      count <= product.tile_rows || (product.multiply_many && count >= kLeastAmxRows);
  int tiles = at_once ? 1 : divide_up(count, product.tile_rows);
  tile.prefetch = next.start ? next.start : tile.weights;
  tile.prefetch_step =
      std::min(4 * kMaxPanelWidth, static_cast<int>(next.bytes) / (tiles * tile.words));
  if (at_once && count > product.tile_rows) return product.multiply_many(tile, count);
  // Tiles of even height: a last one of a single row would run at a fraction of the speed.
  for (; tiles; --tiles) {
    const int height = tiles == 1 ? count : divide_up(count, tiles);
    product.multiply(tile, height);
    tile.rows += height;
    tile.outputs += height;
    tile.prefetch += tile.prefetch_step * tile.words;
    count -= height;
  }
}

// The first tile writes three-byte weights out as floats, and the other tiles read that copy.
// It is not inlined, so that other products do not pay for so large a stack frame.
__attribute__((noinline)) void multiply_through_copy(const Kernels& kernels, Tile tile, int count,
                                                     Span next) {
  alignas(kCacheLine) float copy[kBlockDepth * kMaxPanelWidth];
  const int first_rows = kernels.products[kFloat24].tile_rows;
  tile.copy = copy;
  kernels.float24.multiply_and_copy(tile, first_rows);
  tile.weights = reinterpret_cast<const char*>(copy);
  tile.rows += first_rows;
  tile.outputs += first_rows;
  multiply_tiles(kernels.products[kFloat32], tile, count - first_rows, next);
}

}  // namespace

Matrix::Matrix(const Kernels& kernels, Precision precision, const MatrixView& weights,
               const float* bias, int gates, std::shared_ptr<Arena> arena, const Team& team)
    : kernels_(kernels),
      precision_(precision == kFloat24 ? kFloat32 : precision),
      product_(kernels.products[precision_]),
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
  block_words_ = words_for(kBlockDepth);
  last_words_ = words_for(depth(blocks_ - 1));

  // Weights that will be rounded to three bytes are packed in four first, in memory that is reused.
  const bool rounds = precision == kFloat24 && kernels.float24.fits;
  std::optional<Scratch> scratch;
  Arena& first_home = rounds ? *scratch.emplace() : *arena_;
  char* start = first_home.take<char>(size_t{4} * width * words_for(inputs_) * panels_);
  float* scales =
      has_scale(precision_) ? arena_->take<float>(scale_floats() * panels_ * blocks_) : nullptr;
  stored_.resize(panels_ * blocks_);
  for (int i = 0; i < panels_ * blocks_; ++i) {
    const int panel = i / blocks_, block = i % blocks_, bytes = 4 * width * words(block);
    stored_[block * panels_ + panel] = {start, scales ? scales + i * scale_floats() : nullptr,
                                        bytes, false};
    start += bytes;
  }
  if (bias) {
    bias_ = arena_->take<float>(panels_ * width);
    for (int column = 0; column < panels_ * width; ++column) {
      const int output = output_at(column / width, column % width);
      bias_[column] = output < 0 ? 0 : bias[output];
    }
  }
  team.for_each(panels_ * blocks_,
                [&](int task) { pack_block(weights, task / blocks_, task % blocks_); });
  if (rounds) round_to_three_bytes(team);
}

int Matrix::output_at(int panel, int column) const {
  const int lanes = kernels_.lanes, run = outputs_ / gates_;
  const int vector = panel * kPanelVectors + column / lanes;
  const int unit = vector / gates_ * lanes + column % lanes;
  return unit < run ? vector % gates_ * run + unit : -1;
}

void Matrix::round_to_three_bytes(const Team& team) {
  float* const scales = arena_->take<float>(stored_.size() * panel_width());
  const std::vector<Block> exact = stored_;
  const auto floats = [&](int i) { return reinterpret_cast<const float*>(exact[i].weights); };
  team.for_each(stored_.size(), [&](int i) {
    float* const own_scales = scales + ptrdiff_t{i} * panel_width();
    if (kernels_.float24.fits(floats(i), words(i / panels_), own_scales)) {
      stored_[i] = {nullptr, own_scales, exact[i].bytes / 4 * 3, true};
    }
  });
  // They now lie block after block, which is the order in which a few rows read a projection.
  char* start = arena_->take<char>(weight_bytes());
  for (Block& block : stored_) block.weights = std::exchange(start, start + block.bytes);
  team.for_each(stored_.size(), [&](int i) {
    const Block& block = stored_[i];
    if (block.three_bytes) {
      kernels_.float24.pack(floats(i), words(i / panels_), block.scales, block.weights);
    } else {
      std::copy_n(exact[i].weights, block.bytes, block.weights);
    }
  });
}

size_t Matrix::weight_bytes() const {
  size_t bytes = 0;
  for (const Block& block : stored_) bytes += block.bytes;
  return bytes;
}

Span Matrix::weights(int panel, int block) const {
  if (panel >= panels_ || block >= blocks_) return {};
  return {at(panel, block).weights, at(panel, block).bytes};
}

void Matrix::pack_block(const MatrixView& weights, int panel, int block) {
  const int width = panel_width(), lanes = kernels_.lanes, inputs = depth(block);
  const int count = words(block), per_word = product().depth;
  const auto join = per_word == 1 ? join_codes<1> : per_word == 2 ? join_codes<2> : join_codes<4>;
  const Block& stored = at(panel, block);
  auto* const packed = reinterpret_cast<uint32_t*>(stored.weights);
  const MatrixView source = weights.part(0, outputs_, block * kBlockDepth, inputs);
  if (precision_ == kFloat32 && gates_ == 1 && (panel + 1) * width <= outputs_) {
    // A plain copy, which training makes at every call.
    const MatrixView columns = source.part(panel * width, width, 0, inputs).transposed();
    return columns.copy_to(reinterpret_cast<float*>(packed), width);
  }
  // A vector of outputs at a time, which are neighbours in a transposed source and in the panel.
  for (int first = 0; first < width; first += lanes) {
    // Rows of a power of two would all fall in a few of the cache's sets.
    float values[kMaxPanelWidth / kPanelVectors][kBlockDepth + 16] = {};
    int outputs = 0;
    while (outputs < lanes && output_at(panel, first + outputs) >= 0) ++outputs;
    if (outputs) {
      source.part(output_at(panel, first), outputs, 0, inputs)
          .copy_to(values[0], std::size(values[0]));
    }
    for (int j = 0; j < lanes; ++j) {
      uint32_t codes[kBlockDepth], joined[kBlockDepth];
      const float scale = round_weights(precision_, values[j], count * per_word, codes);
      if (stored.scales) stored.scales[first + j] = scale;
      join(codes, count, product().weight_offset, joined);
      const Places places = places_of(first + j);
      for (int word = 0; word < count; ++word) packed[places[word]] = joined[word];
    }
  }
  if (const auto start_sums = product().start_sums) {
    start_sums(stored.weights, count, stored.scales + width);
  }
}

void Matrix::unpack(float* weights, const Team& team) const {
  team.for_each(panels_ * blocks_,
                [&](int task) { unpack_block(weights, task / blocks_, task % blocks_); });
}

void Matrix::unpack_block(float* weights, int panel, int block) const {
  const int per_word = product().depth, shift = product().weight_offset;
  const Block& stored = at(panel, block);
  const auto* packed = reinterpret_cast<const uint32_t*>(stored.weights);
  alignas(kCacheLine) uint32_t copy[kBlockDepth * kMaxPanelWidth];
  if (stored.three_bytes) {
    kernels_.float24.unpack(stored.weights, words(block), stored.scales, copy);
    packed = copy;
  }
  for (int j = 0; j < panel_width(); ++j) {
    const ptrdiff_t output = output_at(panel, j);
    if (output < 0) continue;
    const float scale = stored.scales ? stored.scales[j] : 1;
    const Places places = places_of(j);
    float* row = weights + output * inputs_ + block * kBlockDepth;
    for (int k = 0, word = 0, inputs = depth(block); k < inputs; ++word) {
      for (int bit = 0; bit < 32 && k < inputs; bit += 32 / per_word, ++k) {
        row[k] = weight_of(precision_, (packed[places[word]] >> bit) - shift, scale);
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
                            int count, Span next, bool accumulate, int first_held) const {
  const Block& stored = at(panel, block);
  Tile tile{};
  tile.rows = rows;
  tile.row_offset = ptrdiff_t{block - first_held} * product_.block_bytes;
  tile.outputs = outputs;
  tile.weights = stored.weights;
  tile.words = words(block);
  tile.scales = stored.scales;
  tile.bias = bias_ && block == 0 ? bias_ + panel * panel_width() : nullptr;
  tile.accumulate = accumulate;

  if (!stored.three_bytes) return multiply_tiles(product_, tile, count, next);

  const Product& direct = kernels_.products[kFloat24];
  const int first_rows = std::min(count, direct.tile_rows);
  if (count > first_rows && !kernels_.float24.multiply_and_copy) {
    return multiply_tiles(direct, tile, count, next);
  }
  // The tile that reads the weights first is fastest if it fetches them a little ahead of itself.
  tile.prefetch_step = 3 * panel_width();
  tile.prefetch = stored.weights + kReadAheadWords * tile.prefetch_step;
  if (count >= kLeastRowsToCopy) return multiply_through_copy(kernels_, tile, count, next);
  if (count) direct.multiply(tile, first_rows);
  tile.rows += first_rows;
  tile.outputs += first_rows;
  multiply_tiles(direct, tile, count - first_rows, next);
}

void Matrix::multiply_inputs(int panel, int first_input, int inputs, const float* const* rows,
                             int count, float* outputs, ptrdiff_t output_stride) const {
  const char* sources[kMaxTileRows];
  float* targets[kMaxTileRows];
  Tile tile{};
  tile.rows = sources;
  tile.outputs = targets;
  tile.weights = at(panel, 0).weights + ptrdiff_t{4} * first_input * panel_width();
  tile.words = inputs;
  tile.bias = bias_ && first_input == 0 ? bias_ + panel * panel_width() : nullptr;
  tile.prefetch = tile.weights;
  for (int first = 0; first < count; first += product().tile_rows) {
    const int height = std::min(product().tile_rows, count - first);
    for (int i = 0; i < height; ++i) {
      sources[i] = reinterpret_cast<const char*>(rows[first + i]);
      targets[i] = outputs + (first + i) * output_stride;
    }
    product().multiply(tile, height);
  }
}

void Matrix::multiply_plainly(const float* rows, int count, float* products) const {
  Scratch scratch;
  const PackedRows packed(*this, count, *scratch);
  std::vector<const char*> sources(count);
  std::vector<float*> sums(count);
  for (int row = 0; row < count; ++row) {
    packed.pack(row, rows + ptrdiff_t{row} * inputs_);
    sources[row] = packed[row];
    sums[row] = scratch->take<float>(panel_width());
  }
  for (int panel = 0; panel < panels_; ++panel) {
    multiply(panel, sources.data(), sums.data(), count, {});
    for (int j = 0; j < panel_width(); ++j) {
      const int output = output_at(panel, j);
      for (ptrdiff_t row = 0; output >= 0 && row < count; ++row) {
        products[row * outputs_ + output] = sums[row][j];
      }
    }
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
