#pragma once

// Float arithmetic on the vectors of whichever instruction set is being compiled.

#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <utility>

#include "ops/linear.h"

#include SLOOP_SIMD_HEADER

SLOOP_BEGIN_KERNELS

inline constexpr int kVectorBytes = sizeof(Floats);
inline constexpr int kCacheLineBytes = 64;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

SLOOP_INLINE Floats broadcast(float value) {
  return value - Floats{};  // Unlike adding zero, this is exact for -0 and so costs nothing.
}

template <typename Vector = Floats>
SLOOP_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof(vector));
  return vector;
}

// Touches only the first `count` lanes' memory, and fills the other lanes with zeros.
template <typename Vector = Floats>
SLOOP_INLINE Vector load(const void* source, int count) {
  if (count >= kLanes) [[likely]] {
    return load<Vector>(source);
  }
  Vector vector{};
  if (count > 0) {
    std::memcpy(&vector, source, count * sizeof(float));
  }
  return vector;
}

SLOOP_INLINE void store(Floats vector, float* destination) {
  using Unaligned [[gnu::aligned(alignof(float))]] = Floats;
  *reinterpret_cast<Unaligned*>(destination) = vector;
}

SLOOP_INLINE void store(Floats vector, float* destination, int count) {
  if (count >= kLanes) [[likely]] {
    store(vector, destination);
  } else if (count > 0) {
    const Floats copy = vector;  // Keeps `vector` itself in a register on the usual path.
    std::memcpy(destination, &copy, count * sizeof(float));
  }
}

// Any address will do: a prefetch never faults.
SLOOP_INLINE void prefetch(const void* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes) {
    __builtin_prefetch(static_cast<const std::byte*>(start) + offset);
  }
}

SLOOP_INLINE Ints lane_indices() {
  Ints indices{};
  for (int lane = 0; lane < kLanes; ++lane) {
    indices[lane] = lane;
  }
  return indices;
}

SLOOP_INLINE Floats to_floats(Ints integers) {
  return __builtin_convertvector(integers, Floats);
}

// The BF16 value in each lane's low half (0) or high half (1).
SLOOP_INLINE Floats widen_bf16(Words pairs, int half) {
  return reinterpret_cast<Floats>(half == 0 ? pairs << 16 : pairs & 0xffff0000U);
}

// Adding this to a float below 2^22 leaves the nearest integer in the sum's low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

SLOOP_INLINE Ints round_to_ints(Floats values) {
  return reinterpret_cast<Ints>(values + kRoundingShift) -
         reinterpret_cast<Ints>(broadcast(kRoundingShift));
}

// Gives `b` where either is NaN.
SLOOP_INLINE Floats max(Floats a, Floats b) {
  return a > b ? a : b;
}

SLOOP_INLINE Floats abs(Floats values) {
  return reinterpret_cast<Floats>(reinterpret_cast<Words>(values) & 0x7fffffffU);
}

// Lane i takes the value of lane i ^ Distance.
template <int Distance, int... Lane>
SLOOP_INLINE Floats exchange(Floats values, std::integer_sequence<int, Lane...> /*lanes*/) {
  return Floats{values[Lane ^ Distance]...};
}

template <int Distance = kLanes / 2>
SLOOP_INLINE float sum_of_lanes(Floats values) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    return sum_of_lanes<Distance / 2>(
        values + exchange<Distance>(values, std::make_integer_sequence<int, kLanes>()));
  }
}

template <int Distance = kLanes / 2>
SLOOP_INLINE float max_of_lanes(Floats values) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    return max_of_lanes<Distance / 2>(
        max(values, exchange<Distance>(values, std::make_integer_sequence<int, kLanes>())));
  }
}

// The scale that maps the largest of these magnitudes to 127. Its inverse is finite.
SLOOP_INLINE float int8_scale(Floats magnitudes) {
  return max_of_lanes(max(magnitudes, broadcast(0x1p-100F))) / 127;
}

// Good to 3e-7. Exactly 1 at 0, and exactly 0 below -80, short of the slow subnormal numbers.
SLOOP_INLINE Floats exp(Floats x) {
  constexpr float kLimit = 80;
  constexpr float kLog2E = 1.44269504F;
  // ln 2 in two parts, of which the first has an exact product with any exponent.
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;

  const Floats bounded = x > kLimit ? broadcast(kLimit) : x;
  const Floats shifted = multiply_add(bounded, broadcast(kLog2E), broadcast(kRoundingShift));
  const Floats exponent = shifted - kRoundingShift;
  Floats rest = multiply_add(exponent, broadcast(-kLn2High), bounded);
  rest = multiply_add(exponent, broadcast(-kLn2Low), rest);

  Floats series = broadcast(1.0F / 720);
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, rest, broadcast(coefficient));
  }
  const auto power = reinterpret_cast<Floats>((reinterpret_cast<Words>(shifted) + 127) << 23);
  return x < -kLimit ? Floats{} : series * power;
}

SLOOP_INLINE Floats sigmoid(Floats x) {
  return 1.0F / (1.0F + exp(-x));
}

SLOOP_INLINE Floats silu(Floats x) {
  return x / (1.0F + exp(-x));
}

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
SLOOP_INLINE Floats gelu(Floats x) {
  const Floats t = 1.0F / multiply_add(abs(x), broadcast(0.23164189F), broadcast(1));
  Floats series = broadcast(1.061405429F);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add(series, t, broadcast(coefficient));
  }
  const Floats tail = 0.5F * series * t * exp(-0.5F * x * x);
  return x * (x < 0 ? tail : 1.0F - tail);
}

SLOOP_INLINE Floats gelu_tanh(Floats x) {
  return x * sigmoid(x * multiply_add(x * x, broadcast(0.071354816F), broadcast(1.5957691F)));
}

inline float sum_of_squares(const float* values, int count) {
  Floats sums{};
  for (int index = 0; index < count; index += kLanes) {
    const Floats vector = load(values + index, count - index);
    sums = multiply_add(vector, vector, sums);
  }
  return sum_of_lanes(sums);
}

// A row of floats, read through a Norm.
class NormalizedRow {
 public:
  NormalizedRow(const Norm& norm, const float* values, int count)
      : norm_(norm), values_(values), count_(count) {
    if (norm.weight != nullptr) {
      const float squares = norm.centered ? center() : sum_of_squares(values, count);
      factor_ = 1 / std::sqrt(squares / static_cast<float>(count) + norm.epsilon);
    }
  }

  // The vector that starts at `index`, with zeros past the row's end.
  [[nodiscard]] SLOOP_INLINE Floats at(int index) const {
    const int count = count_ - index;
    const Floats values = load(values_ + index, count);
    if (norm_.weight == nullptr) {
      return values;
    }
    const Floats scaled = (values - mean_) * factor_ * load(norm_.weight + index, count);
    return norm_.bias == nullptr ? scaled : scaled + load(norm_.bias + index, count);
  }

 private:
  // Finds the mean, and returns the sum of the squared distances from it.
  float center() {
    Floats sums{};
    for (int index = 0; index < count_; index += kLanes) {
      sums += load(values_ + index, count_ - index);
    }
    mean_ = sum_of_lanes(sums) / static_cast<float>(count_);
    Floats squares{};
    int index = 0;
    for (; index + kLanes <= count_; index += kLanes) {
      const Floats distances = load(values_ + index) - mean_;
      squares = multiply_add(distances, distances, squares);
    }
    float total = sum_of_lanes(squares);
    for (; index < count_; ++index) {
      total += (values_[index] - mean_) * (values_[index] - mean_);
    }
    return total;
  }

  Norm norm_;
  const float* values_;
  int count_;
  float mean_ = 0;
  float factor_ = 1;
};

SLOOP_END_KERNELS
