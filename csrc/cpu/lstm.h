// The two stacks of projected LSTMs. P is the projection's width and C the cell's.
//
//   i, f, j, o = W_input x + bias + W_recurrent h
//   c = clip(sigmoid(i) tanh(j) + sigmoid(f) c)
//   h = clip(W_projection (sigmoid(o) tanh(c)))
//
// One LSTM runs at a time, on all threads, so that its weights stay in cache from step to step.
#pragma once

#include <vector>

#include "matrix.h"

namespace elmo_fast::cpu {

struct LstmWeights {
  SharedMatrix input;       // (4C, P) in 4 gates, with the bias
  SharedMatrix recurrent;   // (4C, P) in 4 gates
  SharedMatrix projection;  // (P, C)
};

// Every buffer is contiguous, and none that is written overlaps another.
struct LstmCall {
  const float* vectors;  // (vector_count, P)
  ptrdiff_t vector_count;
  std::vector<int32_t> step_rows;  // the live rows at each step: positive, never growing
  std::vector<int32_t> tokens;     // (2, positions): rows of `vectors`
  int layers;
  ptrdiff_t state_rows;  // 1, or step_rows[0]
  const float* hidden;   // (layers, 2, state_rows, P)
  const float* cell;     // (layers, 2, state_rows, C)
  float* outputs;        // (layers, 2, positions, P)
  float* last_hidden;    // (layers, 2, step_rows[0], P), or null
  float* last_cell;      // (layers, 2, step_rows[0], C), or null
};

// Rows that went through each product, over all layers and both directions.
struct LstmWork {
  int64_t input = 0, recurrent = 0, projection = 0;
};

struct LstmSettings {
  bool residual;
  float cell_clip, projection_clip;  // infinity for none
  int64_t table_bytes;               // of input products that are kept for reuse within a call
};

class BiLstm {
 public:
  // `weights` go layer by layer, forward then backward.
  BiLstm(std::vector<LstmWeights> weights, LstmSettings settings);

  int width() const { return weights_[0].projection->outputs(); }
  int cells() const { return weights_[0].projection->inputs(); }

  void check(const LstmCall& call) const;
  LstmWork run(const LstmCall& call, Team& team) const;  // a call that has passed `check`

 private:
  std::vector<LstmWeights> weights_;
  LstmSettings settings_;
};

}  // namespace elmo_fast::cpu
