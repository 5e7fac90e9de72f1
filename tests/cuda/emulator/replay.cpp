// One `run_layer` in a process of its own, where a sanitizer need not share it with Python.
// `Emulator._replay` in emulation.py writes the call to stdin, and reads the buffers from stdout.

#include <sanitizer/asan_interface.h>

#include <iostream>
#include <stdexcept>
#include <vector>

#include "fake_runtime.h"
#include "runtime.h"

namespace cuda = elmo_fast::cuda;

namespace {

template <typename T>
T read() {
  T value;
  std::cin.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

char* direction(const cuda::Buffer& buffer, int index) {
  return reinterpret_cast<char*>(buffer.address + index * buffer.stride);
}

// Aligned no better than the caller's, and with forbidden bytes around each direction.
std::vector<char> read_buffer(cuda::Buffer& buffer) {
  constexpr int64_t kGap = 4096, kAlignment = 16;
  buffer = read<cuda::Buffer>();
  if (!buffer.address) return {};
  buffer.stride = buffer.size / kAlignment * kAlignment + kGap + buffer.stride % kAlignment;
  std::vector<char> memory(2 * kGap + 2 * buffer.stride);
  buffer.address = reinterpret_cast<uintptr_t>(&memory[kGap + buffer.address % kAlignment]);
  ASAN_POISON_MEMORY_REGION(memory.data(), memory.size());
  for (int index : {0, 1}) {
    ASAN_UNPOISON_MEMORY_REGION(direction(buffer, index), buffer.size);
    std::cin.read(direction(buffer, index), buffer.size);
  }
  return memory;
}

}  // namespace

int main() try {
  std::cin.exceptions(std::ios::failbit);
  *reset_machine() = read<Machine>();
  const auto plan = read<cuda::Plan>();
  cuda::Layer layer;
  layer.cell_clip = read<float>();
  layer.projection_clip = read<float>();
  layer.step_rows.resize(read<int>());
  for (int& rows : layer.step_rows) rows = read<int>();
  const auto buffers = {&layer.weights, &layer.products, &layer.residual, &layer.outputs,
                        &layer.hidden,  &layer.cell,     &layer.operand,  &layer.partials};
  std::vector<std::vector<char>> memory;
  for (cuda::Buffer* buffer : buffers) memory.push_back(read_buffer(*buffer));

  cuda::prepare(0, plan);
  cuda::run_layer(0, 0, plan, layer);
  for (const cuda::Buffer* buffer : buffers) {
    for (int index : {0, 1}) std::cout.write(direction(*buffer, index), buffer->size);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
