// Every call to the operating system, for Linux, macOS and Windows.
#pragma once

#include <cstddef>

namespace elmo_fast::cpu {

constexpr size_t kHugePage = 2 << 20;

// `size` is a multiple of kHugePage. Pages that are never touched cost nothing.
char* allocate_pages(size_t size);
void release_pages(char* start, size_t size);

// The core that runs this thread, or -1 where the system does not say.
int current_core();

// Does nothing where there is no fork.
void call_in_forked_child(void (*handler)());

// Linux lets a process use AMX only once it has asked. False if it refuses, and on other systems.
bool ask_to_use_amx();

struct ArmFeatures {
  bool dot, i8mm, bf16;
};

ArmFeatures arm_features();

}  // namespace elmo_fast::cpu
