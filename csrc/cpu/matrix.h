// A weight matrix in the panels that kernels.h describes, and products with it.
#pragma once

#include <memory>
#include <vector>

#include "arena.h"
#include "kernels.h"
#include "matrix_view.h"
#include "thread_pool.h"

namespace elmo_fast::cpu {

// The rows that go through a matrix together. From here on the weights' traffic is negligible,
// and one block of them still fits L2 beside the weights.
constexpr int kGroupRows = 240;

struct Span {
  const char* start = nullptr;
  ptrdiff_t bytes = 0;
};

class Matrix {
 public:
  // The outputs are `gates` (1, 2 or 4) equal runs, whose vectors take turns in a panel.
  // `bias` has one value for each output, or is null. With kFloat24 this is a float32 matrix, and
  // each block of each panel is held in three bytes if that keeps float32's accuracy.
  Matrix(const Kernels& kernels, Precision precision, const MatrixView& weights, const float* bias,
         int gates, std::shared_ptr<Arena> arena, const Team& team);

  // To (outputs, inputs). Packing that again gives this matrix.
  void unpack(float* weights, const Team& team) const;

  const Kernels& kernels() const { return kernels_; }
  const Product& product() const { return product_; }
  Precision precision() const { return precision_; }
  int outputs() const { return outputs_; }
  int inputs() const { return inputs_; }
  int gates() const { return gates_; }
  int panels() const { return panels_; }
  int blocks() const { return blocks_; }
  int panel_width() const { return kPanelVectors * kernels_.lanes; }

  size_t weight_bytes() const;

  // An odd number of cache lines, so that rows spread over the cache's sets.
  ptrdiff_t packed_row_bytes() const { return blocks_ * product().block_bytes | kCacheLine; }

  // Empty if there is no such block.
  Span weights(int panel, int block = 0) const;

  // outputs[r] = rows[r] x panel + bias. `next` is brought into cache meanwhile.
  void multiply(int panel, const char* const* rows, float* const* outputs, int count,
                Span next) const;

  // The same for one block's share of the sum. Only the first block's has the bias. The rows hold
  // the blocks from `first_held` on.
  void multiply_block(int panel, int block, const char* const* rows, float* const* outputs,
                      int count, Span next, bool accumulate = false, int first_held = 0) const;

  // The share of the sum of `inputs` inputs from `first_input` on, which are all that a row holds.
  // Only the first share has the bias. For float32 alone, whose words are single inputs.
  void multiply_inputs(int panel, int first_input, int inputs, const float* const* rows, int count,
                       float* outputs, ptrdiff_t output_stride) const;

  // (count, inputs) to (count, outputs), on this thread: the kernels with nothing around them.
  void multiply_plainly(const float* rows, int count, float* products) const;

 private:
  // One block of one panel.
  struct Block {
    char* weights;
    float* scales;  // scale_floats() of them, or null
    int bytes;
    bool three_bytes;
  };

  // Where each word of one output lies in a block.
  struct Places {
    int first, width, within_run;  // the last is a mask
    int operator[](int word) const {
      return first + (word & ~within_run) * width + (word & within_run);
    }
  };

  Places places_of(int column) const {
    return {column * product().words_together, panel_width(), product().words_together - 1};
  }
  int words_for(int inputs) const {
    return round_up(divide_up(inputs, product().depth), product().word_multiple);
  }
  size_t scale_floats() const { return panel_width() * (product().start_sums ? 2 : 1); }
  int depth(int block) const { return std::min(kBlockDepth, inputs_ - block * kBlockDepth); }
  int words(int block) const { return block + 1 < blocks_ ? block_words_ : last_words_; }
  const Block& at(int panel, int block) const { return stored_[block * panels_ + panel]; }
  void round_to_three_bytes(const Team& team);
  int output_at(int panel, int column) const;  // -1 for padding
  void pack_block(const MatrixView& weights, int panel, int block);
  void unpack_block(float* weights, int panel, int block) const;

  const Kernels& kernels_;
  Precision precision_;
  const Product& product_;
  int outputs_, inputs_, gates_, panels_, blocks_;
  int block_words_, last_words_;  // kept, as dividing for every tile would show
  std::shared_ptr<Arena> arena_;
  std::vector<Block> stored_;  // (blocks, panels)
  float* bias_ = nullptr;      // (panels, panel width)
};

using SharedMatrix = std::shared_ptr<Matrix>;

// Rows in the form that a matrix multiplies.
class PackedRows {
 public:
  PackedRows(const Matrix& matrix, int rows, Arena& arena);

  // Both take the whole row's values.
  void pack(int row, const float* values) const;
  void pack_block(int row, int block, const float* values) const;

  const char* operator[](int row) const { return data_ + row * stride_; }

 private:
  const Product& product_;
  int width_;
  ptrdiff_t stride_;
  char* data_;
};

}  // namespace elmo_fast::cpu
