// Takes one LSTM through a schedule. lstm.h has the equations.
//
// A group of nodes is two parallel loops over weights. In the first, a task is one panel: the four
// gates of a vector of cells, and their update. The second is the projection. With many rows, each
// thread takes its own. With few, a task is one block of one panel, so that even a single row gives
// many threads work. The blocks are added up in the same order either way.
#pragma once

#include <atomic>

#include "lstm.h"
#include "schedule.h"

namespace elmo_fast::cpu {

struct LayerCall {
  const LstmWeights& weights;
  const Schedule& schedule;
  const float* inputs;  // (sources, P)
  bool residual;        // if so, the sources are the positions
  int state_rows;
  const float* hidden;  // (state_rows, P)
  const float* cell;    // (state_rows, C)
  float* outputs;       // (positions, P)
  float* last_hidden;   // (rows, P), or null
  float* last_cell;     // (rows, C), or null
};

class LstmLayer {
 public:
  // Its buffers serve every LSTM that is shaped like `shape`.
  LstmLayer(const LstmWeights& shape, const LstmSettings& settings, int rows, int table_rows,
            Arena& arena, Team& team);

  void run(const LayerCall& call);

 private:
  void load_state(const LayerCall& call);
  void update_cells(const LayerCall& call, const Group& group);
  void update_panel(const LayerCall& call, const Group& group, int panel) const;
  void pack_if_complete(Range panels, int rows);
  int project(const LayerCall& call, const Group& group);  // returns its parts
  void finish(const LayerCall& call, const Group& group, int parts);
  void save_state(const LayerCall& call, const Group& group);

  float* cells_of(int panel, int slot) const { return cells_ + (panel * slots_ + slot) * lanes_; }

  const Kernels& kernels_;
  const LstmSettings& settings_;
  Team& team_;
  const int width_, cell_count_, lanes_, panels_, group_rows_;
  const ptrdiff_t slots_, gated_stride_, partial_stride_, part_stride_;

  PackedRows packed_inputs_, packed_hidden_, packed_gated_;
  float* const hidden_;    // (slots, P)
  float* const cells_;     // (panels, slots, lanes)
  float* const gated_;     // (group rows, C): sigmoid(o) tanh(c)
  float* const partials_;  // (blocks, group rows, P)
  float* const table_;     // (panels, table rows, panel width)

  struct alignas(128) Counter {
    std::atomic<int> count{0};
  };
  std::vector<Counter> panels_done_;  // of each block of cells, in this group

  const char* input_rows_[kGroupRows];
  const char* parent_rows_[kGroupRows];
  const char* gated_rows_[kGroupRows];
};

}  // namespace elmo_fast::cpu
