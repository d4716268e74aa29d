#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "weights/encoding.h"
#include "weights/formats.h"
#include "weights/input_rounding.h"

namespace sloop {

// Rows of weights as a checkpoint stores them, or the recipe for random ones.
struct MatrixPart {
  int rows = 0;
  // The whole stored tensor, in host memory and perhaps unaligned. Null: random weights.
  const void* data = nullptr;
  ScalarType type = ScalarType::bf16;  // Of plain weights.
  uint64_t seed = 0;                   // Of random weights.
  float deviation = 0;                 // Of random weights.
  Encoding encoding = Encoding::plain;
  WeightFormat packed_format = WeightFormat::bf16;  // Of packed weights.
  Scaling scaling;

  // Row r is stored row first_row + r, or first_row + row_order[r] if there is an order.
  int first_row = 0;
  std::vector<int> row_order;
  std::vector<int> column_order;  // The stored column of each column. Empty: as stored.

  [[nodiscard]] bool is_quantized() const { return encoding != Encoding::plain; }
  [[nodiscard]] int stored_row(int row) const {
    return first_row + (row_order.empty() ? row : row_order[row]);
  }
  [[nodiscard]] MatrixPart slice(int first, int count) const;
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
  // The top half is gate rows and the bottom half up rows: for a gated Epilogue and nothing
  // else.
  bool gated = false;
  // For each column, what an error there costs a quantiser. Empty: the same for all.
  std::vector<float> importance;
  InputRounding input_rounding;

  [[nodiscard]] int rows() const;

  // Writes row `row` of the stack, with the values that are stored, to the first `columns` of
  // `values`.
  void read_row(int row, std::span<float> values) const;
};

}  // namespace sloop
