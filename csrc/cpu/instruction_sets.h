#pragma once

#include <string>
#include <vector>

#include "kernels.h"

namespace elmo_fast::cpu {

struct InstructionSet {
  const char* name;
  const Kernels* kernels;
  bool supported;  // by this processor and its operating system
};

// Those that were compiled, slowest first.
std::vector<InstructionSet> instruction_sets();

// For a processor that has AMX for int8. Asks the system for it, and if it agrees, "avx512_amx" is
// supported from then on.
void enable_amx();

// Throws unless the set was compiled and is supported.
const Kernels& kernels_for(const std::string& name);

}  // namespace elmo_fast::cpu
