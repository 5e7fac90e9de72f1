// One pool for the process, rebuilt after a fork. Callers take turns, a loop at a time.
//
// Each thread starts with the same share of a loop's tasks every time, so its weights stay in its
// own cache. A thread that runs out takes from another's far end. A loop ends when its tasks do,
// and waits for no thread that has none, so losing a core to another process costs only that core.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

#include "sizes.h"

namespace elmo_fast::cpu {

constexpr int kMaxThreads = 256;

struct Loop {
  void (*run)(const void* body, int task);
  const void* body;
};

void run_loop(int threads, int tasks, Loop loop);

// The threads of one call, and its way of being interrupted.
class Team {
 public:
  // `poll` throws to end the call.
  explicit Team(int threads, std::function<void()> poll = {});

  int threads() const { return threads_; }

  // `body(task)` must not throw. Each thread walks its share upwards.
  template <typename Body>
  void for_each(int tasks, const Body& body) const {
    const auto run = [](const void* erased, int task) {
      (*static_cast<const Body*>(erased))(task);
    };
    run_loop(threads_, tasks, {run, &body});
  }

  // For light work on each row, which is not worth another thread unless there are many.
  template <typename Body>
  void for_each_row(int rows, const Body& body) const {
    constexpr int kRowsInTask = 8;
    for_each(divide_up(rows, kRowsInTask), [&](int task) {
      const int first = task * kRowsInTask;
      for (int row = first; row < std::min(rows, first + kRowsInTask); ++row) body(row);
    });
  }

  // Called between loops. Polls a few times a second.
  void allow_interrupt();

 private:
  int threads_;
  std::function<void()> poll_;
  std::chrono::steady_clock::time_point polled_;
};

}  // namespace elmo_fast::cpu
