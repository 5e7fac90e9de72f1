// CUDA's runtime, as strict as the real one about shared memory and co-resident blocks.

#include "fake_runtime.h"

#include <cuda_runtime.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <string>

#include "launch.h"

namespace {

constexpr size_t kDefaultSharedBytes = 48 * 1024;
constexpr size_t kReservedSharedBytes = 1024;  // for each block
constexpr int kRegisters = 64 * 1024, kThreadRegisters = 256;

Machine machine;
int current_device;
std::map<std::pair<int, const void*>, size_t> allowed_shared_bytes;
std::string launch_failure;

cudaError_t begin_call(int device) {
  if (++machine.calls == machine.failing_call) return static_cast<cudaError_t>(machine.failure);
  return 0 <= device && device < machine.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

int resident_blocks(const void* kernel, int threads, size_t shared_bytes) {
  const auto allowed = allowed_shared_bytes.find({current_device, kernel});
  if (shared_bytes >
      (allowed == allowed_shared_bytes.end() ? kDefaultSharedBytes : allowed->second)) {
    return 0;
  }
  return std::min<int>(
      (machine.shared_bytes + kReservedSharedBytes) / (shared_bytes + kReservedSharedBytes),
      kRegisters / (threads * kThreadRegisters));
}

}  // namespace

Machine* reset_machine() {
  machine = {};
  current_device = 0;
  allowed_shared_bytes.clear();
  return &machine;
}

const char* cudaGetErrorName(cudaError_t) { return "emulated"; }

const char* cudaGetErrorString(cudaError_t status) {
  static std::string text;
  text = status == cudaErrorLaunchFailure ? launch_failure : "error " + std::to_string(status);
  return text.c_str();
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t status = begin_call(device)) return status;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t status = begin_call(device)) return status;
  *properties = {{},
                 machine.major,
                 machine.minor,
                 machine.multiprocessors,
                 static_cast<size_t>(machine.shared_bytes)};
  std::strcpy(properties->name, machine.name);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  if (const cudaError_t status = begin_call(device)) return status;
  *value = which == cudaDevAttrMultiProcessorCount ? machine.multiprocessors
           : which == cudaDevAttrCooperativeLaunch ? machine.cooperative
                                                   : machine.shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int value) {
  if (const cudaError_t status = begin_call(current_device)) return status;
  if (value > machine.shared_bytes) return cudaErrorInvalidValue;
  allowed_shared_bytes[{current_device, kernel}] = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared_bytes) {
  if (const cudaError_t status = begin_call(current_device)) return status;
  *blocks = resident_blocks(kernel, threads, shared_bytes);
  return cudaSuccess;
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block,
                                        void** parameters, size_t shared_bytes,
                                        cudaStream_t stream) {
  using elmo_fast::cuda::Launch;
  static_assert(sizeof(Launch) <= 4096, "a kernel's parameters are limited to 4 KiB");
  if (const cudaError_t status = begin_call(current_device)) return status;
  const int resident = resident_blocks(kernel, block.x, shared_bytes);
  if (resident == 0 || grid.z * block.y * block.z != 1) return cudaErrorInvalidValue;
  if (static_cast<int>(grid.x * grid.y) > resident * machine.usable_multiprocessors) {
    return cudaErrorCooperativeLaunchTooLarge;
  }
  ++machine.launches;
  machine.launch_device = current_device;
  machine.launch_stream = reinterpret_cast<uintptr_t>(stream);

  const auto function = reinterpret_cast<void (*)(Launch)>(const_cast<void*>(kernel));
  const Launch launch = *static_cast<const Launch*>(parameters[0]);
  try {
    emulator::run_grid({{grid.x, grid.y}, block.x, shared_bytes}, machine.seed++,
                       [&] { function(launch); });
  } catch (const std::runtime_error& error) {
    launch_failure = error.what();
    return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}
