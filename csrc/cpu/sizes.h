#pragma once

namespace elmo_fast::cpu {

template <typename T, typename U>
constexpr T divide_up(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T, typename U>
constexpr T round_up(T value, U multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace elmo_fast::cpu
