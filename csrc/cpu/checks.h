#pragma once

#include <stdexcept>

namespace elmo_fast::cpu {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace elmo_fast::cpu
