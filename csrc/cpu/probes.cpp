#include "probes.h"

#include <cstring>

#include "arena.h"
#include "checks.h"

namespace elmo_fast::cpu {
namespace {

template <typename Work>
double rate_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  const double amount = work();
  return amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

double multiply_add_rate(const Product& product) {
  return rate_of([&] { return product.exercise(500'000); });
}

double read_rate(const Kernels& kernels, size_t working_set, const Team& team) {
  constexpr size_t kLeastRead = 256 << 20;
  require(working_set > 0, "the working set is empty");
  const size_t share = round_up(divide_up(working_set, team.threads()), 4 * kCacheLine);
  const size_t passes = divide_up(kLeastRead, working_set);
  Arena arena;
  char* bytes = arena.take<char>(share * team.threads());
  std::memset(bytes, 1, share * team.threads());
  const auto read = [&] {
    team.for_each(team.threads(), [&](int thread) {
      for (size_t pass = 0; pass < passes; ++pass) {
        kernels.read_memory(bytes + thread * share, share);
      }
    });
    return passes * share * team.threads();
  };
  read();  // settles the caches
  return rate_of(read);
}

}  // namespace elmo_fast::cpu
