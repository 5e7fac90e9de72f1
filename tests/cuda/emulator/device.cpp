#include "device.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "fiber.h"
#include "fragments.h"

namespace emulator {
namespace {

constexpr int kLanes = 32;
// No power of two, or the tops of all the stacks would share a few cache sets.
constexpr size_t kStackBytes = (kAsan || kTsan ? 256 : 32) * 1024 + 1088;

enum class Reason { kMma, kShuffle, kPartialShuffle, kBlockBarrier, kGridBarrier, kExit };

struct Stop {
  Reason reason;
  int line;
};

// Two tokens in turn, or a thread that is already at the next barrier would order a slow one.
using Tokens = std::array<uint64_t, 2>;

struct Block {
  Index index;
  std::vector<unsigned char> shared;
  Tokens tokens;
};

struct Thread {
  Fiber fiber;
  Block* block;
  unsigned index;
  Stop stop;
  unsigned block_barriers, grid_barriers;
  MmaLane operands;
  float offered, received;
  int mask;
};

Fiber scheduler;
Thread* current;
const std::function<void()>* current_kernel;
Tokens grid_tokens, launch_tokens;

void wait(Reason reason, int line) {
  current->stop = {reason, line};
  current->fiber.switch_to(scheduler);
}

void barrier(Reason reason, int line, uint64_t* token) {
  release(token);
  wait(reason, line);
  acquire(token);
}

void thread_main() {
  Fiber::arrive(scheduler);
  acquire(&launch_tokens[0]);
  (*current_kernel)();
  barrier(Reason::kExit, 0, &launch_tokens[1]);
}

float widen(const unsigned* words, int value) {
  static const auto table = [] {
    std::vector<float> floats(1 << 16);
    for (size_t bits = 0; bits < floats.size(); ++bits) {
      floats[bits] = __builtin_bit_cast(_Float16, static_cast<uint16_t>(bits));
    }
    return floats;
  }();
  return table[words[value / 2] >> value % 2 * 16 & 0xffff];
}

void multiply(Thread* warp) {
  float a[16][16], b[16][8], product[16][8] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int value = 0; value < 8; ++value) {
      const Entry at = a_entry(lane, value);
      a[at.row][at.column] = widen(warp[lane].operands.a, value);
    }
    for (int value = 0; value < 4; ++value) {
      const Entry at = b_entry(lane, value);
      b[at.row][at.column] = widen(warp[lane].operands.b, value);
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int value = 0; value < 4; ++value) {
      const Entry at = sum_entry(lane, value);
      warp[lane].operands.sums[value] += product[at.row][at.column];
    }
  }
}

class Schedule {
 public:
  Schedule(unsigned seed, int block_warps) : random_(seed), block_warps_(block_warps) {}

  void run(Thread* threads, int blocks) {
    const int size = block_warps_ * kLanes;
    const auto run_block = [&](int block) { return run_to_grid_barrier(threads + block * size); };
    while (in_turn(order(blocks), run_block).reason != Reason::kExit) continue;
  }

 private:
  Stop run_to_grid_barrier(Thread* block) {
    const auto run_warp = [&](int warp) { return run_to_barrier(block + warp * kLanes); };
    while (true) {
      const Stop stop = in_turn(order(block_warps_), run_warp);
      if (stop.reason != Reason::kBlockBarrier) return stop;
    }
  }

  Stop run_to_barrier(Thread* warp) {
    const std::vector<int> lanes = order(kLanes);
    while (true) {
      const Stop stop = in_turn(lanes, [&](int lane) {
        current = warp + lane;
        scheduler.switch_to(current->fiber);
        return current->stop;
      });
      if (stop.reason == Reason::kMma) {
        multiply(warp);
      } else if (stop.reason == Reason::kShuffle) {
        for (int lane : lanes) warp[lane].received = warp[lane ^ warp[lane].mask].offered;
      } else if (stop.reason == Reason::kPartialShuffle) {
        throw std::runtime_error("only shuffles of a whole warp are emulated");
      } else {
        return stop;
      }
    }
  }

  // Runs each member until it stops, which all must do at the same place.
  template <typename Run>
  Stop in_turn(const std::vector<int>& members, Run run) {
    const Stop first = run(members[0]);
    for (size_t member = 1; member < members.size(); ++member) {
      const Stop stop = run(members[member]);
      if (stop.reason != first.reason || stop.line != first.line) {
        throw std::runtime_error("deadlock: one thread " + describe(first) + ", and another " +
                                 describe(stop));
      }
    }
    return first;
  }

  static std::string describe(const Stop& stop) {
    return stop.reason == Reason::kExit ? "has left" : "waits at line " + std::to_string(stop.line);
  }

  std::vector<int> order(int count) {
    std::vector<int> members(count);
    std::iota(members.begin(), members.end(), 0);
    std::shuffle(members.begin(), members.end(), random_);
    return members;
  }

  std::mt19937 random_;
  int block_warps_;
};

}  // namespace

void run_grid(const Grid& grid, unsigned seed, const std::function<void()>& kernel) {
  std::vector<Block> blocks(grid.blocks.x * grid.blocks.y);
  for (unsigned index = 0; index < blocks.size(); ++index) {
    blocks[index].index = {index % grid.blocks.x, index / grid.blocks.x};
    blocks[index].shared.assign(grid.shared_bytes, 0xff);
  }
  std::vector<Thread> threads(blocks.size() * grid.threads);
  const std::unique_ptr<char[]> stacks(new char[threads.size() * kStackBytes]);
  for (unsigned index = 0; index < threads.size(); ++index) {
    threads[index].block = &blocks[index / grid.threads];
    threads[index].index = index % grid.threads;
    threads[index].fiber.create(thread_main, &stacks[index * kStackBytes], kStackBytes);
  }

  current_kernel = &kernel;
  scheduler.adopt();
  release(&launch_tokens[0]);
  Schedule(seed, grid.threads / kLanes).run(threads.data(), blocks.size());
  acquire(&launch_tokens[1]);
  for (Thread& thread : threads) thread.fiber.destroy();
}

Index thread_index() { return {current->index, 0}; }
Index block_index() { return current->block->index; }
void* shared_memory() { return current->block->shared.data(); }

void block_barrier(int line) {
  barrier(Reason::kBlockBarrier, line, &current->block->tokens[current->block_barriers++ % 2]);
}

void grid_barrier(int line) {
  barrier(Reason::kGridBarrier, line, &grid_tokens[current->grid_barriers++ % 2]);
}

MmaLane mma(MmaLane operands, int line) {
  current->operands = operands;
  wait(Reason::kMma, line);
  return current->operands;
}

float shuffle_xor(unsigned lanes, float value, int mask, int line) {
  current->offered = value;
  current->mask = mask;
  wait(lanes == ~0u ? Reason::kShuffle : Reason::kPartialShuffle, line);
  return current->received;
}

}  // namespace emulator
