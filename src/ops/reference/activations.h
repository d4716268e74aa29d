#pragma once

// The formulas themselves, in doubles. No back end shares them.

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sloop::reference {

inline double sigmoid(double value) {
  return 1 / (1 + std::exp(-value));
}

inline double silu(double value) {
  return value * sigmoid(value);
}

inline double softplus(double value) {
  return std::max(value, 0.0) + std::log1p(std::exp(-std::abs(value)));
}

inline double gelu(double value) {
  return value * (1 + std::erf(value / std::numbers::sqrt2)) / 2;
}

inline double gelu_tanh(double value) {
  const double cubic = value + 0.044715 * value * value * value;
  return value * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * cubic)) / 2;
}

}  // namespace sloop::reference
