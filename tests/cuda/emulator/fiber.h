// Stackful coroutines that the sanitizers can follow. `swapcontext` would make a system call at
// each switch, so a context only starts a fiber, and `_longjmp` does the rest.
#pragma once

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstddef>

namespace emulator {

// This code is never instrumented, so the build says which sanitizer is linked.
#ifdef EMULATOR_ASAN
constexpr bool kAsan = true;
#else
constexpr bool kAsan = false;
#endif
#ifdef EMULATOR_TSAN
constexpr bool kTsan = true;
#else
constexpr bool kTsan = false;
#endif

// What a thread did before `release` is ordered before what another does after `acquire`.
inline void release([[maybe_unused]] void* token) {
  if constexpr (kTsan) __tsan_release(token);
}
inline void acquire([[maybe_unused]] void* token) {
  if constexpr (kTsan) __tsan_acquire(token);
}

class Fiber {
 public:
  // The caller's own thread.
  void adopt() {
    if constexpr (kTsan) identity_ = __tsan_get_current_fiber();
  }

  // `entry` must call `arrive` first, and never return.
  void create(void (*entry)(), char* stack, size_t stack_bytes) {
    entry_ = entry;
    stack_ = stack;
    stack_bytes_ = stack_bytes;
    if constexpr (kTsan) identity_ = __tsan_create_fiber(0);
  }

  void destroy() {
    if constexpr (kTsan) __tsan_destroy_fiber(identity_);
  }

  __attribute__((noinline)) void switch_to(Fiber& next) {
    if (_setjmp(resume_) == 0) next.enter();
    arrive(next);
  }

  static void arrive([[maybe_unused]] Fiber& previous) {
    if constexpr (kAsan) {
      __sanitizer_finish_switch_fiber(nullptr, &previous.stack_, &previous.stack_bytes_);
    }
  }

 private:
  __attribute__((noinline)) void enter() {
    if constexpr (kAsan) __sanitizer_start_switch_fiber(&fake_stack_, stack_, stack_bytes_);
    if constexpr (kTsan) __tsan_switch_to_fiber(identity_, __tsan_switch_to_fiber_no_sync);
    if (!entry_) _longjmp(resume_, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {const_cast<void*>(stack_), 0, stack_bytes_};
    context.uc_link = nullptr;
    makecontext(&context, entry_, 0);
    entry_ = nullptr;
    setcontext(&context);
  }

  jmp_buf resume_;
  void (*entry_)() = nullptr;  // until it has started
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
  void* fake_stack_ = nullptr;
  void* identity_ = nullptr;
};

}  // namespace emulator
