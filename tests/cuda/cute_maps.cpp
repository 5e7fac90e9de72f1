// Prints each value of an `mma`: the matrix, lane and value; its place for CuTe; and the
// emulator's.

#include <fragments.h>

#include <cstdio>
#include <cute/tensor.hpp>
// After tensor.hpp, which it needs.
#include <cute/atom/mma_traits_sm80.hpp>

using Traits = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;

// CuTe maps (lane, value) to an offset in a column-major matrix, and takes B transposed.
template <typename Layout>
void print_map(const char* name, int rows, bool transposed, emulator::Entry (*ours)(int, int)) {
  for (int lane = 0; lane < cute::size<0>(Layout{}); ++lane) {
    for (int value = 0; value < cute::size<1>(Layout{}); ++value) {
      const int offset = Layout{}(lane, value), fast = offset % rows, slow = offset / rows;
      std::printf("%s %d %d %d %d %d %d\n", name, lane, value, transposed ? slow : fast,
                  transposed ? fast : slow, ours(lane, value).row, ours(lane, value).column);
    }
  }
}

int main() {
  print_map<Traits::ALayout>("a", 16, false, emulator::a_entry);
  print_map<Traits::BLayout>("b", 8, true, emulator::b_entry);
  print_map<Traits::CLayout>("sums", 16, false, emulator::sum_entry);
}
