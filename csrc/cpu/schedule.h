// The work of one direction over a packed batch, with all that can be skipped exactly left out.
//
// - Rows that start from one state and have read the same tokens are one node.
// - Nodes with the same parent share its recurrent product.
// - A token's input product is kept in a table until its last use.
// - Steps with few nodes have their input products made together, ahead of time.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels.h"

namespace elmo_fast::cpu {

struct Range {
  int begin, end;
  int size() const { return end - begin; }
};

// Nodes of one step that go through the weights together: kGroupRows at most.
struct Group {
  Range nodes, parents, endings;
  Range products;  // the input products to make first: kGroupRows at most
};

struct InputProduct {
  int32_t source;  // the row of the layer's inputs
  int32_t target;  // as `Node::product`
};

struct Ending {
  int32_t row, slot;
};

// A node's slot is the first of its rows, which is the longest. A parent's children are adjacent,
// and the one that takes over its slot comes last.
struct Schedule {
  std::vector<Node> nodes;
  std::vector<int32_t> parents;  // slots
  std::vector<Group> groups;
  std::vector<Ending> endings;
  std::vector<std::pair<int32_t, int32_t>> repeats;  // a position, and its node's
  std::vector<InputProduct> products;
  int table_rows = 0;
};

// All but the input products. With `one_state`, that state is in slot 0; else each row's in its
// own.
Schedule schedule_steps(const std::vector<int32_t>& step_rows, const int32_t* tokens,
                        bool one_state);

// A node's input is row `tokens[position]`, or row `position` if `tokens` is null. The table keeps
// at most `table_limit` rows for reuse, besides those that are made ahead.
void schedule_products(Schedule& schedule, const int32_t* tokens, int table_limit);

}  // namespace elmo_fast::cpu
