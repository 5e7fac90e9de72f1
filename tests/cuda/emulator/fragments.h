// Where each lane's values lie in the matrices of `mma.sync.m16n8k16`. Checked against CuTe.
#pragma once

namespace emulator {

struct Entry {
  int row, column;
};

// 16 x 16, eight values a lane.
constexpr Entry a_entry(int lane, int value) {
  return {lane / 4 + (value & 2 ? 8 : 0), lane % 4 * 2 + value % 2 + (value & 4 ? 8 : 0)};
}

// 16 x 8, four values a lane.
constexpr Entry b_entry(int lane, int value) {
  return {lane % 4 * 2 + value % 2 + (value & 2 ? 8 : 0), lane / 4};
}

// 16 x 8, four values a lane.
constexpr Entry sum_entry(int lane, int value) {
  return {lane / 4 + (value & 2 ? 8 : 0), lane % 4 * 2 + value % 2};
}

}  // namespace emulator
