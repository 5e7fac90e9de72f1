#include "lstm_layer.h"

#include <algorithm>

namespace elmo_fast::cpu {
namespace {

constexpr int kLineFloats = kCacheLine / sizeof(float);
constexpr int kTasksPerThread = 8;
constexpr int kRowsUpdatedTogether = 48;
constexpr int kLeastRowsInTask = 4 * kMaxTileRows;
static_assert(kLeastRowsInTask <= kBlockDepth / 16);

// An odd number of cache lines, so that a column spreads over the cache's sets.
ptrdiff_t spread_stride(int floats) { return round_up(floats, kLineFloats) | kLineFloats; }

}  // namespace

LstmLayer::LstmLayer(const LstmWeights& shape, const LstmSettings& settings, int rows,
                     int table_rows, Arena& arena, Team& team)
    : kernels_(shape.input->kernels()),
      settings_(settings),
      team_(team),
      width_(shape.projection->outputs()),
      cell_count_(shape.projection->inputs()),
      lanes_(kernels_.lanes),
      panels_(shape.input->panels()),
      group_rows_(std::min(rows, kGroupRows)),
      slots_(rows),
      gated_stride_(spread_stride(cell_count_)),
      partial_stride_(spread_stride(shape.projection->panels() * shape.projection->panel_width())),
      part_stride_(group_rows_ * partial_stride_),
      packed_inputs_(*shape.input, kGroupRows, arena),
      packed_hidden_(*shape.recurrent, rows, arena),
      packed_gated_(*shape.projection, group_rows_, arena),
      hidden_(arena.take<float>(slots_ * width_)),
      cells_(arena.take<float>(panels_ * slots_ * lanes_)),
      gated_(arena.take<float>(group_rows_ * gated_stride_)),
      partials_(arena.take<float>(shape.projection->blocks() * part_stride_)),
      table_(arena.take<float>(ptrdiff_t{table_rows} * panels_ * kPanelVectors * lanes_)),
      panels_done_(shape.projection->blocks()) {
  for (int row = 0; row < kGroupRows; ++row) input_rows_[row] = packed_inputs_[row];
  const bool as_is = shape.projection->product().reads_floats;
  for (int row = 0; row < group_rows_; ++row) {
    gated_rows_[row] =
        as_is ? reinterpret_cast<const char*>(gated_ + row * gated_stride_) : packed_gated_[row];
  }
}

void LstmLayer::run(const LayerCall& call) {
  load_state(call);
  for (const Group& group : call.schedule.groups) {
    update_cells(call, group);
    finish(call, group, project(call, group));
    if (call.last_hidden) save_state(call, group);
    team_.allow_interrupt();
  }
  const auto& repeats = call.schedule.repeats;
  team_.for_each_row(repeats.size(), [&](int i) {
    const auto [position, original] = repeats[i];
    std::copy_n(call.outputs + ptrdiff_t{original} * width_, width_,
                call.outputs + ptrdiff_t{position} * width_);
  });
}

void LstmLayer::load_state(const LayerCall& call) {
  team_.for_each_row(call.state_rows, [&](ptrdiff_t row) {
    packed_hidden_.pack(row, call.hidden + row * width_);
    const float* cell = call.cell + row * cell_count_;
    for (int panel = 0; panel < panels_; ++panel) {
      const int count = std::min(lanes_, cell_count_ - panel * lanes_);
      float* lanes = cells_of(panel, row);
      std::fill_n(std::copy_n(cell + panel * lanes_, count, lanes), lanes_ - count, 0.f);
    }
  });
}

void LstmLayer::save_state(const LayerCall& call, const Group& group) {
  team_.for_each_row(group.endings.size(), [&](int i) {
    const Ending ending = call.schedule.endings[group.endings.begin + i];
    const ptrdiff_t row = ending.row, slot = ending.slot;
    std::copy_n(hidden_ + slot * width_, width_, call.last_hidden + row * width_);
    for (int panel = 0; panel < panels_; ++panel) {
      std::copy_n(cells_of(panel, slot), std::min(lanes_, cell_count_ - panel * lanes_),
                  call.last_cell + row * cell_count_ + panel * lanes_);
    }
  });
}

void LstmLayer::update_cells(const LayerCall& call, const Group& group) {
  const Schedule& schedule = call.schedule;
  team_.for_each_row(group.products.size(), [&](int i) {
    const ptrdiff_t source = schedule.products[group.products.begin + i].source;
    packed_inputs_.pack(i, call.inputs + source * width_);
  });
  for (int i = 0; i < group.parents.size(); ++i) {
    parent_rows_[i] = packed_hidden_[schedule.parents[group.parents.begin + i]];
  }
  // Handing out a task stalls the core, which shows when a panel is only a row or two of work.
  // The run is a power of two, so that it lies within one block of cells.
  int run = 1;
  while (run * group.nodes.size() < kLeastRowsInTask &&
         2 * run * kTasksPerThread * team_.threads() <= panels_) {
    run *= 2;
  }
  team_.for_each(divide_up(panels_, run), [&, run](int task) {
    const Range panels{task * run, std::min(panels_, (task + 1) * run)};
    for (int panel = panels.begin; panel < panels.end; ++panel) update_panel(call, group, panel);
    if (!call.weights.projection->product().reads_floats) {
      pack_if_complete(panels, group.nodes.size());
    }
  });
}

void LstmLayer::update_panel(const LayerCall& call, const Group& group, int panel) const {
  const Matrix &input = *call.weights.input, &recurrent = *call.weights.recurrent;
  const int width = input.panel_width(), products = group.products.size();
  float* const table = table_ + ptrdiff_t{panel} * call.schedule.table_rows * width;
  alignas(kCacheLine) float own[kGroupRows * kMaxPanelWidth];
  float* targets[kGroupRows];
  if (products) {
    for (int i = 0; i < products; ++i) {
      const int target = call.schedule.products[group.products.begin + i].target;
      targets[i] = target < 0 ? own + ~target * width : table + target * width;
    }
    input.multiply(panel, input_rows_, targets, products, recurrent.weights(panel));
  }

  // Several tiles at a time, so that the update finds their sums in L1. Float32 takes all rows at
  // once, because its weights may have to be unpacked for them.
  alignas(kCacheLine) float sums[kGroupRows * kMaxPanelWidth];
  const int parents = group.parents.size();
  const int runs = recurrent.precision() == kFloat32 ? 1 : divide_up(parents, kRowsUpdatedTogether);
  for (int i = 0; i < divide_up(parents, runs); ++i) targets[i] = sums + i * width;
  Span next = (products ? input : recurrent).weights(panel + 1);
  next.bytes /= runs;
  const Node* const first = &call.schedule.nodes[group.nodes.begin];
  CellUpdate update{first,
                    0,
                    0,
                    sums,
                    own,
                    table,
                    cells_of(panel, 0),
                    nullptr,
                    gated_stride_,
                    settings_.cell_clip};
  for (int left = runs; left; --left, next.start += next.bytes) {
    const int height = divide_up(parents - update.first_parent, left);
    const int done = update.nodes - first;
    update.outputs = gated_ + done * gated_stride_ + panel * lanes_;
    for (update.count = 0; done + update.count < group.nodes.size(); ++update.count) {
      const Node& node = update.nodes[update.count];
      if (node.parent >= update.first_parent + height) break;
      __builtin_prefetch(update.cells + node.from * lanes_, 1);
      __builtin_prefetch(update.outputs + update.count * gated_stride_, 1);
      for (int i = 0; node.product >= 0 && i < width; i += kLineFloats) {
        __builtin_prefetch(table + node.product * width + i);
      }
    }
    recurrent.multiply(panel, parent_rows_ + update.first_parent, targets, height, next);
    (input.precision() == kInt8 ? kernels_.update_cells_roughly : kernels_.update_cells)(update);
    update.nodes += update.count;
    update.first_parent += height;
  }
}

// Left to a loop of its own, the packing would pull the cells from one core's cache to another's.
void LstmLayer::pack_if_complete(Range panels, int rows) {
  const int block_panels = kBlockDepth / lanes_, block = panels.begin / block_panels;
  std::atomic<int>& done = panels_done_[block].count;
  if ((done += panels.size()) < std::min(block_panels, panels_ - block * block_panels)) return;
  done.store(0, std::memory_order_relaxed);
  for (int i = 0; i < rows; ++i) {
    // The weights that streamed by have pushed these cells out of L2.
    const float* const later =
        gated_ + std::min(i + 2, rows - 1) * gated_stride_ + block * kBlockDepth;
    for (int at = 0; at < kBlockDepth; at += kLineFloats) __builtin_prefetch(later + at);
    packed_gated_.pack_block(i, block, gated_ + i * gated_stride_);
  }
}

int LstmLayer::project(const LayerCall& call, const Group& group) {
  const Matrix& projection = *call.weights.projection;
  const int rows = group.nodes.size(), panels = projection.panels();
  const auto point_at = [&](float** targets, int part, int panel, int first, int count) {
    float* column = partials_ + part * part_stride_ + panel * projection.panel_width();
    for (int i = 0; i < count; ++i) targets[i] = column + (first + i) * partial_stride_;
  };

  const int cuts = team_.threads() * divide_up(kTasksPerThread, panels);
  if (rows >= cuts * kLeastRowsInTask) {
    team_.for_each(cuts * panels, [&](int task) {
      const int cut = task / panels, panel = task % panels;
      const int first = rows * cut / cuts, count = rows * (cut + 1) / cuts - first;
      float* targets[kGroupRows];
      point_at(targets, 0, panel, first, count);
      projection.multiply(panel, gated_rows_ + first, targets, count,
                          projection.weights((panel + 1) % panels));
    });
    return 1;
  }

  const int pieces = projection.blocks() * panels;
  team_.for_each(pieces, [&](int piece) {
    const int block = piece / panels, panel = piece % panels, next = piece + 1;
    float* targets[kGroupRows];
    point_at(targets, block, panel, 0, rows);
    projection.multiply_block(panel, block, gated_rows_, targets, rows,
                              projection.weights(next % panels, next / panels));
  });
  return projection.blocks();
}

void LstmLayer::finish(const LayerCall& call, const Group& group, int parts) {
  team_.for_each_row(group.nodes.size(), [&](int i) {
    const Node& node = call.schedule.nodes[group.nodes.begin + i];
    const ptrdiff_t at = ptrdiff_t{node.position} * width_;
    float* hidden = hidden_ + ptrdiff_t{node.to} * width_;
    kernels_.finish_projection(
        partials_ + i * partial_stride_, parts, part_stride_, width_, settings_.projection_clip,
        call.residual ? call.inputs + at : nullptr, hidden, call.outputs + at);
    packed_hidden_.pack(node.to, hidden);
  });
}

}  // namespace elmo_fast::cpu
