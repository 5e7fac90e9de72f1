// Memory on huge pages. With small ones, streaming the weights misses the TLB every 4 KiB, and
// touching a large buffer for the first time costs more than filling it.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace elmo_fast::cpu {

class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Uninitialised, aligned to a cache line, and valid until `clear`.
  template <typename T>
  T* take(size_t count) {
    return reinterpret_cast<T*>(take_bytes(count * sizeof(T)));
  }

  // Keeps one ordinary chunk for reuse.
  void clear();

 private:
  struct Chunk {
    char* start;
    size_t size;
    size_t used;
  };

  char* take_bytes(size_t bytes);

  std::vector<Chunk> chunks_;
};

// An arena for one call. The last one is kept, so that a short call meets no page fault.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Arena* operator->() const { return arena_.get(); }
  Arena& operator*() const { return *arena_; }

 private:
  std::unique_ptr<Arena> arena_;
};

}  // namespace elmo_fast::cpu
