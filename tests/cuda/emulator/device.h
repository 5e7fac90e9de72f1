// A GPU on one CPU thread, with a fiber for each CUDA thread.
//
// Schedules are as uneven as the barriers allow: blocks take turns in a seeded order, each running
// until the grid's barrier, and so do a block's warps until the block's. Shared memory starts as
// NaN. To ThreadSanitizer each fiber is a thread, and only the barriers order them.
#pragma once

#include <cstddef>
#include <functional>

namespace emulator {

struct Index {
  unsigned x, y;
};

struct Grid {
  Index blocks;
  unsigned threads;
  size_t shared_bytes;
};

// Throws std::runtime_error where a GPU could hang.
void run_grid(const Grid& grid, unsigned seed, const std::function<void()>& kernel);

// The rest is for the kernel. Threads that meet must all come from the same `line`.

struct MmaLane {
  unsigned a[4], b[2];
  float sums[4];
};

Index thread_index();
Index block_index();
void* shared_memory();
void block_barrier(int line);
void grid_barrier(int line);
MmaLane mma(MmaLane operands, int line);
float shuffle_xor(unsigned lanes, float value, int mask, int line);

}  // namespace emulator
