// What a test sets in the fake runtime, and reads back. `Machine` in emulation.py mirrors it.
#pragma once

#include <cstdint>

struct Machine {
  char name[64] = "H100";
  int major = 9, minor = 0;
  int multiprocessors = 132;
  int shared_bytes = 227 * 1024;
  int cooperative = 1;
  int devices = 2;
  int usable_multiprocessors = 132;  // fewer under MPS, which only a launch finds out
  unsigned seed = 0;                 // of the schedule

  int calls = 0;
  int failing_call = 0;  // counted from 1
  int failure = 0;       // its status

  int launches = 0;
  int launch_device = -1;
  uint64_t launch_stream = 0;
};

// Starts afresh, as a new process would.
extern "C" __attribute__((visibility("default"))) Machine* reset_machine();
