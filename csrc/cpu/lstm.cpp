#include "lstm.h"

#include <algorithm>
#include <numeric>

#include "checks.h"
#include "lstm_layer.h"

namespace elmo_fast::cpu {
namespace {

// A virtual machine hands memory that lies unused for a second or two back to its host, and getting
// it again is slow. Claimed at once, the pages are those that the last call has just freed.
void touch_pages(float* values, ptrdiff_t count, const Team& team) {
  constexpr ptrdiff_t kPageFloats = 1 << 10, kTaskFloats = 1 << 19;
  team.for_each(count / kTaskFloats, [&](int task) {
    for (ptrdiff_t i = 0; i < kTaskFloats; i += kPageFloats) values[task * kTaskFloats + i] = 0;
  });
}

}  // namespace

BiLstm::BiLstm(std::vector<LstmWeights> weights, LstmSettings settings)
    : weights_(std::move(weights)), settings_(settings) {
  require(!weights_.empty() && weights_.size() % 2 == 0, "each layer needs two directions");
  require(settings.cell_clip > 0 && settings.projection_clip > 0, "a clip must be positive");
  for (const auto& [input, recurrent, projection] : weights_) {
    require(input && recurrent && projection, "an LSTM's matrix is missing");
    const auto fits = [&](const Matrix& matrix, int gates, int outputs, int inputs) {
      return &matrix.product() == &weights_[0].input->product() && matrix.gates() == gates &&
             matrix.outputs() == outputs && matrix.inputs() == inputs;
    };
    require(fits(*input, 4, 4 * cells(), width()) && fits(*recurrent, 4, 4 * cells(), width()) &&
                fits(*projection, 1, width(), cells()),
            "an LSTM's matrices must be (4C, P), (4C, P) and (P, C), and all be packed alike");
  }
}

void BiLstm::check(const LstmCall& call) const {
  const auto& steps = call.step_rows;
  require(!steps.empty() && steps.back() > 0 && std::is_sorted(steps.rbegin(), steps.rend()),
          "step_rows must be positive and never grow");
  const int64_t positions = std::accumulate(steps.begin(), steps.end(), int64_t{0});
  require(positions <= 1 << 24, "the batch has too many tokens");
  require(call.tokens.size() == 2 * static_cast<size_t>(positions),
          "tokens must be (2, the sum of step_rows)");
  const auto [least, most] = std::minmax_element(call.tokens.begin(), call.tokens.end());
  require(*least >= 0 && *most < call.vector_count, "a token is not a row of vectors");
  require(call.layers > 0 && call.layers <= static_cast<int>(weights_.size() / 2),
          "the state has no layers, or more than the model");
  require(call.state_rows == 1 || call.state_rows == steps[0],
          "the state must have one row, or one for each of the batch's");
}

LstmWork BiLstm::run(const LstmCall& call, Team& team) const {
  const ptrdiff_t positions = call.tokens.size() / 2, rows = call.step_rows[0];
  const Matrix& gates = *weights_[0].input;
  const int64_t product_bytes = int64_t{4} * gates.panels() * gates.panel_width();
  const int table_limit = std::clamp<int64_t>(settings_.table_bytes / product_bytes, 0, positions);

  // For each direction: the first layer's, whose inputs repeat, and that of the layers above.
  Schedule schedules[2][2];
  int table_rows = 0;
  for (int direction = 0; direction < 2; ++direction) {
    auto& [first, above] = schedules[direction];
    const int32_t* tokens = call.tokens.data() + direction * positions;
    first = above = schedule_steps(call.step_rows, tokens, call.state_rows == 1);
    schedule_products(first, tokens, table_limit);
    schedule_products(above, nullptr, table_limit);
    table_rows = std::max({table_rows, first.table_rows, above.table_rows});
  }

  touch_pages(call.outputs, 2 * call.layers * positions * width(), team);
  Scratch scratch;
  LstmLayer runner(weights_[0], settings_, rows, table_rows, *scratch, team);
  LstmWork work;
  for (int direction = 0; direction < 2; ++direction) {
    const float* inputs = call.vectors;
    for (int layer = 0; layer < call.layers; ++layer) {
      const Schedule& schedule = schedules[direction][layer > 0];
      const ptrdiff_t index = 2 * layer + direction;
      const bool keep_state = call.last_hidden != nullptr;
      float* outputs = call.outputs + index * positions * width();
      runner.run({weights_[index], schedule, inputs, settings_.residual && layer > 0,
                  static_cast<int>(call.state_rows),
                  call.hidden + index * call.state_rows * width(),
                  call.cell + index * call.state_rows * cells(), outputs,
                  keep_state ? call.last_hidden + index * rows * width() : nullptr,
                  keep_state ? call.last_cell + index * rows * cells() : nullptr});
      inputs = outputs;
      work.input += schedule.products.size();
      work.recurrent += schedule.parents.size();
      work.projection += schedule.nodes.size();
    }
  }
  return work;
}

}  // namespace elmo_fast::cpu
