#pragma once

#include "device.h"

namespace cooperative_groups {

struct grid_group {
  void sync(int line = __builtin_LINE()) const { emulator::grid_barrier(line); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
