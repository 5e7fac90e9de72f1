#include "schedule.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "matrix.h"

namespace elmo_fast::cpu {
namespace {

// Enough rows for a product to be bound by arithmetic, and few enough to stay in cache.
constexpr int kRowsMadeAhead = 96;
static_assert(kRowsMadeAhead <= kGroupRows);

template <typename T>
int count_of(const std::vector<T>& items) {
  return static_cast<int>(items.size());
}

// Appends a step's nodes, and moves each live row to its node's slot.
void add_nodes(Schedule& schedule, int rows, int first_position, const int32_t* tokens,
               std::vector<int32_t>& slots, std::vector<int32_t>& order) {
  const auto key = [&](int row) { return std::tuple(slots[row], tokens[first_position + row]); };
  order.resize(rows);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return std::pair(key(a), a) < std::pair(key(b), b); });

  const int first_node = count_of(schedule.nodes);
  for (int begin = 0, end = 0; begin < rows; begin = end) {
    const int leader = order[begin];
    while (end < rows && key(order[end]) == key(leader)) ++end;
    schedule.nodes.push_back({slots[leader], leader, 0, 0, first_position + leader});
    slots[leader] = leader;
    for (int i = begin + 1; i < end; ++i) {
      slots[order[i]] = leader;
      schedule.repeats.emplace_back(first_position + order[i], first_position + leader);
    }
  }
  std::sort(
      schedule.nodes.begin() + first_node, schedule.nodes.end(),
      [](const Node& a, const Node& b) { return std::tie(a.from, b.to) < std::tie(b.from, a.to); });
}

void add_groups(Schedule& schedule, Range step) {
  for (int left = divide_up(step.size(), kGroupRows); left; --left) {
    const Range nodes{step.begin, step.begin + divide_up(step.size(), left)};
    const int first_parent = count_of(schedule.parents), endings = count_of(schedule.endings);
    for (int n = nodes.begin; n < nodes.end; ++n) {
      Node& node = schedule.nodes[n];
      if (n == nodes.begin || node.from != schedule.parents.back()) {
        schedule.parents.push_back(node.from);
      }
      node.parent = count_of(schedule.parents) - 1 - first_parent;
    }
    schedule.groups.push_back(
        {nodes, {first_parent, count_of(schedule.parents)}, {endings, endings}, {}});
    step.begin = nodes.end;
  }
}

// Each node's input as a number from 0, and the source row of each such number.
std::pair<std::vector<int32_t>, std::vector<int32_t>> number_inputs(const Schedule& schedule,
                                                                    const int32_t* tokens) {
  std::vector<int32_t> inputs;
  for (const Node& node : schedule.nodes) {
    inputs.push_back(tokens ? tokens[node.position] : node.position);
  }
  std::vector<int32_t> sources = inputs;
  std::sort(sources.begin(), sources.end());
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  for (int32_t& input : inputs) {
    input = std::lower_bound(sources.begin(), sources.end(), input) - sources.begin();
  }
  return {inputs, sources};
}

}  // namespace

Schedule schedule_steps(const std::vector<int32_t>& step_rows, const int32_t* tokens,
                        bool one_state) {
  Schedule schedule;
  std::vector<int32_t> slots(step_rows[0]), order;
  if (!one_state) std::iota(slots.begin(), slots.end(), 0);
  int position = 0;
  for (size_t step = 0; step < step_rows.size(); position += step_rows[step++]) {
    const int first_node = count_of(schedule.nodes);
    add_nodes(schedule, step_rows[step], position, tokens, slots, order);
    add_groups(schedule, {first_node, count_of(schedule.nodes)});
    const int going_on = step + 1 < step_rows.size() ? step_rows[step + 1] : 0;
    for (int row = going_on; row < step_rows[step]; ++row) {
      schedule.endings.push_back({row, slots[row]});
    }
    schedule.groups.back().endings.end = count_of(schedule.endings);
  }
  return schedule;
}

void schedule_products(Schedule& schedule, const int32_t* tokens, int table_limit) {
  constexpr int32_t kAbsent = INT32_MIN;
  const auto [inputs, sources] = number_inputs(schedule, tokens);
  std::vector<int32_t> last_use(sources.size()), place(sources.size(), kAbsent), free_rows;
  for (int n = 0; n < count_of(inputs); ++n) last_use[inputs[n]] = n;
  schedule.products.clear();
  schedule.table_rows = 0;
  const auto table_use = [&] { return schedule.table_rows - count_of(free_rows); };
  const auto take_table_row = [&] {
    if (free_rows.empty()) return schedule.table_rows++;
    const int row = free_rows.back();
    free_rows.pop_back();
    return row;
  };

  for (auto group = schedule.groups.begin(); group != schedule.groups.end();) {
    // The first group of a run makes the input products of them all.
    Group& first = *group;
    Range run = first.nodes;
    while (++group != schedule.groups.end() && group->nodes.end - run.begin <= kRowsMadeAhead) {
      run.end = group->nodes.end;
      group->products = {};
    }

    first.products.begin = count_of(schedule.products);
    int own_rows = 0;
    for (int n = run.begin; n < run.end; ++n) {
      const int input = inputs[n];
      if (place[input] == kAbsent) {
        const bool needed_later = last_use[input] >= first.nodes.end;
        const bool has_room = run.end > first.nodes.end || table_use() < table_limit;
        place[input] = needed_later && has_room ? take_table_row() : ~own_rows++;
        schedule.products.push_back({sources[input], place[input]});
      }
      schedule.nodes[n].product = place[input];
    }
    first.products.end = count_of(schedule.products);

    for (int n = run.begin; n < run.end; ++n) {
      int32_t& row = place[inputs[n]];
      if (row >= 0 && last_use[inputs[n]] >= run.end && table_use() <= table_limit) continue;
      if (row >= 0) free_rows.push_back(row);
      row = kAbsent;
    }
  }
}

}  // namespace elmo_fast::cpu
