#include "instruction_sets.h"

#include <atomic>
#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "platform.h"

namespace elmo_fast::cpu {

// The build defines ELMO_FAST_FOR_EACH_ISA(X) as X(name) for each set that the compiler has.
#define ELMO_FAST_DECLARE(name)  \
  namespace name {               \
  extern const Kernels kKernels; \
  }
ELMO_FAST_FOR_EACH_ISA(ELMO_FAST_DECLARE)

namespace {

std::atomic<bool> amx_enabled{false};

bool is_supported(const std::string& name) {
#if defined(__x86_64__)
  // Older compilers have no name for the two features of this leaf.
  unsigned later = 0, unused = 0;
  __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (name == "avx2") return avx2;
  if (name == "avx2_vnni") return avx2 && (later >> 4 & 1);
  if (name == "avx512") return avx512;
  if (name == "avx512_vnni") return avx512_vnni;
  if (name == "avx512_bf16") return avx512_vnni && (later >> 5 & 1);
  // Intel's vector additions compete with the multiplications, so Winograd's product would lose.
  if (name == "avx512_amd") return is_supported("avx512_bf16") && __builtin_cpu_is("amd");
  if (name == "avx512_amx") return amx_enabled && is_supported("avx512_bf16");
#elif defined(__aarch64__)
  const auto [dot, i8mm, bf16] = arm_features();
  if (name == "neon_dot") return dot;
  if (name == "neon_i8mm") return dot && i8mm;
  if (name == "neon_bf16") return dot && i8mm && bf16;
#endif
  return name == "portable";
}

}  // namespace

std::vector<InstructionSet> instruction_sets() {
#define ELMO_FAST_DESCRIBE(name) {#name, &name::kKernels, is_supported(#name)},
  return {ELMO_FAST_FOR_EACH_ISA(ELMO_FAST_DESCRIBE)};
}

void enable_amx() { amx_enabled = amx_enabled || ask_to_use_amx(); }

const Kernels& kernels_for(const std::string& name) {
  for (const InstructionSet& set : instruction_sets()) {
    if (set.name == name && set.supported) return *set.kernels;
  }
  throw std::invalid_argument("the instruction set " + name + " cannot run here");
}

}  // namespace elmo_fast::cpu
