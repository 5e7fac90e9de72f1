// What each instruction set provides. Everything else is compiled once, for any processor.
//
// A panel is kPanelVectors vectors of a matrix's outputs. Its inputs are cut into blocks of
// kBlockDepth, and each block is stored word after word: for every output, 32 bits that hold one
// float32, two bfloat16, two int16 or four int8 weights of consecutive inputs.
//
// This header is compiled under every set of flags, so it must define no function.
#pragma once

#include <cstddef>
#include <cstdint>

namespace elmo_fast::cpu {

constexpr int kCacheLine = 64;
constexpr int kPanelVectors = 4;  // one for each gate of an LSTM
constexpr int kMaxPanelWidth = kPanelVectors * 16;
constexpr int kMaxTileRows = 6;
constexpr int kLeastAmxRows = 12;  // fewer would leave most of an AMX tile empty

// A float32 block of a panel is then at most 128 KiB, so that it, the next one and the rows fit L2.
// Sums are taken block by block, which makes them depend on the matrix's shape alone.
constexpr int kBlockDepth = 512;

// kFloat24 is float32 arithmetic on weights that are held in three bytes (kernels/float24.h).
enum Precision { kFloat32, kBfloat16, kInt16, kInt8, kFloat24, kPrecisions };

// In int16, each block of a row and of an output's weights is scaled to within these. Rounding adds
// at most sqrt(kBlockDepth) to a norm, so by Cauchy-Schwarz no sum, whole or partial, passes 2^31.
// A bit is left over so that an input can be added to a weight.
constexpr int kInt16Largest = 16383, kInt16Norm = 46300;
static_assert(kBlockDepth <= 23 * 23 && int64_t{kInt16Norm + 23} * (kInt16Norm + 23) <= INT32_MAX);

// outputs[r] = rows[r] x (one block of one panel) + addend
struct Tile {
  const char* const* rows;  // as `pack_block` writes them
  ptrdiff_t row_offset;     // of this block, in bytes
  float* const* outputs;    // a panel's width each
  const char* weights;
  int words;
  const float* scales;   // of each output, if it has one; then what `start_sums` wrote
  const float* bias;     // the addend, or null
  bool accumulate;       // the addend is what `outputs` hold
  const char* prefetch;  // weights that are needed later; any address will do
  int prefetch_step;     // bytes of them for each word
  float* copy;  // where `Float24::multiply_and_copy` writes the weights, in four bytes each
};

struct Product {
  int tile_rows;
  int depth;           // inputs in a word of weights
  int words_together;  // an output has this many consecutive words side by side
  int word_multiple;   // a block is padded to a multiple of this many words
  int block_bytes;     // of a packed row
  int weight_offset;   // added to each whole-number weight
  bool reads_floats;   // packing a row only copies it, and pads it with zeros to a whole word
  void (*pack_block)(const float* values, int count, char* packed);
  // Null but for Winograd's product, which takes four words at a time: 32 bits for each output.
  void (*start_sums)(const char* weights, int words, void* first_sums);
  void (*multiply)(const Tile& tile, int rows);
  // Null but for AMX, which takes kLeastAmxRows rows or more in one call.
  void (*multiply_many)(const Tile& tile, int rows);
  int64_t (*exercise)(int64_t rounds);  // multiplies in registers; returns the operations done
};

// Moves one block of one panel between four bytes for each weight and three. `scales` has a value
// for each output.
struct Float24 {
  // Writes the scales, and says whether rounding to them keeps float32's accuracy. Null where
  // reading three bytes is not known to be faster.
  bool (*fits)(const float* weights, int words, float* scales);
  void (*pack)(const float* weights, int words, const float* scales, char* packed);
  void (*unpack)(const char* packed, int words, const float* scales, void* weights);
  // Multiplies one full tile, and writes `Tile::copy` for the other tiles. Null where unpacking the
  // weights in every tile costs nothing.
  void (*multiply_and_copy)(const Tile& tile, int rows);
};

// One step of one or more rows that have read the same tokens so far.
struct Node {
  int32_t from;      // the slot of the state that it starts from
  int32_t to;        // the slot of the state that it leaves
  int32_t parent;    // which of its group's recurrent products it takes
  int32_t product;   // its input product: a row of the table, or ~row of the group's own
  int32_t position;  // of its output
};

// c = clip(sigmoid(i) tanh(j) + sigmoid(f) c), m = sigmoid(o) tanh(c), for one panel's cells.
// Nodes are taken in order, so one may overwrite a slot that earlier ones read.
struct CellUpdate {
  const Node* nodes;
  int count;
  int first_parent;
  const float* recurrent;  // (parents, panel width), from `first_parent` on
  const float* own;        // (rows, panel width)
  const float* table;      // (rows, panel width)
  float* cells;            // (slots, lanes)
  float* outputs;          // (count, output_stride): m
  ptrdiff_t output_stride;
  float clip;
};

// outputs = activation(max over windows w of (sum over taps t of products[characters[w + t]][t])),
// for one token and one panel of a filter. A tap is one of the filter's places for a character.
struct Pooling {
  const float* products;      // (distinct characters, taps, panel width)
  const int32_t* characters;  // windows + taps - 1 rows of `products`
  int windows, taps;
  bool use_tanh;  // or else ReLU
  float* outputs;
  int channels;  // of the panel's that are written
};

// One row at one step of training. Its gates are four runs of `count`: i, f, j and o.
struct TrainingCells {
  int count;
  float clip;
  float *gates, *cells, *unprojected;  // the last is m, and the cells are not clipped
};

struct Kernels {
  int lanes;
  Product products[kPrecisions];
  Float24 float24;
  void (*update_cells)(const CellUpdate& update);
  void (*update_cells_roughly)(const CellUpdate& update);  // for int8, whose error is far larger
  // hidden = clip(sum of `parts` rows, `stride` apart); output = hidden + residual, if not null
  void (*finish_projection)(const float* partials, int parts, ptrdiff_t stride, int width,
                            float clip, const float* residual, float* hidden, float* output);
  void (*pool_windows)(const Pooling& pooling);
  // `panel` is transform, gate, transform, gate; x is two vectors, and is replaced
  void (*gate_highway)(const float* panel, float* x);
  // For each column of `products`, (words, panel width): sum * exp(maximum) grows by each word's
  // exp(product + bias), and `maximum` becomes the largest exponent so far
  void (*add_exponentials)(const float* products, const float* biases, int words, float* maxima,
                           float* sums);
  // Activates the gates in place, writes the rest of `row`, and advances `state`
  void (*cell_forward)(TrainingCells row, float* state);
  // Writes m and `d_gates`, which may lie over the cells and the gates. `before` holds the cells of
  // the step before, and `d_state` goes back to that step
  void (*cell_backward)(TrainingCells row, const float* before, float clip_before, const float* d_m,
                        float* d_state, float* d_gates);
  uint32_t (*read_memory)(const char* bytes, size_t count);
};

}  // namespace elmo_fast::cpu
