#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "weights/formats.h"

namespace sloop {

// Rows of weights as a checkpoint stores them, or the recipe for random ones.
struct MatrixPart {
  int rows = 0;
  const void* data = nullptr;  // Host memory, row-major, perhaps unaligned. Null: random weights.
  ScalarType type = ScalarType::bf16;
  uint64_t seed = 0;    // Of random weights.
  float deviation = 0;  // Of random weights.
};

// Element `index` of a random part: nearly normal, and exact in BF16.
SLOOP_HOST_DEVICE inline float random_weight(uint64_t seed, float deviation, int64_t index) {
  const uint64_t bits = hash_counter(seed, static_cast<uint64_t>(index));
  const auto sum = static_cast<int32_t>((bits & 0xffff) + ((bits >> 16) & 0xffff) +
                                        ((bits >> 32) & 0xffff) + (bits >> 48));
  constexpr float kSumDeviation = 37837.2F;  // Of four uniform 16-bit numbers.
  const float value = static_cast<float>(sum - 2 * 0xffff) * (deviation / kSumDeviation);
  return bf16_to_float(float_to_bf16(value));
}

// What a back end makes one resident matrix from. Several parts make a merged projection.
struct MatrixSource {
  std::vector<MatrixPart> parts;  // Stacked from the top.
  int columns = 0;
  WeightFormat format = WeightFormat::bf16;
  // Two parts of equal height, gate then up, for Epilogue::silu_gate and for nothing else.
  bool gated = false;

  [[nodiscard]] int rows() const;

  // Writes row `row` of the stack, unquantised, to the first `columns` of `values`.
  void read_row(int row, std::span<float> values) const;
};

}  // namespace sloop
