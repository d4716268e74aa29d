#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/numeric.h"

namespace sloop {

enum class ScalarType : uint8_t { f32, bf16, f16 };

SLOOP_HOST_DEVICE constexpr int scalar_bytes(ScalarType type) {
  return type == ScalarType::f32 ? 4 : 2;
}

// Element `index` of an array of `type`, which need not be aligned.
SLOOP_HOST_DEVICE inline float load_scalar(const void* data, ScalarType type, int64_t index) {
  const auto* bytes = static_cast<const std::byte*>(data) + index * scalar_bytes(type);
  if (type == ScalarType::f32) {
    float value = 0;
    memcpy(&value, bytes, sizeof(value));
    return value;
  }
  uint16_t bits = 0;
  memcpy(&bits, bytes, sizeof(bits));
  return type == ScalarType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
}

// Widens `values.size()` elements of `type` from host memory.
void load_scalars(const void* data, ScalarType type, std::span<float> values);

// A row-major view of a matrix in a back end's memory. It owns nothing.
struct Tensor {
  void* data = nullptr;
  ScalarType type = ScalarType::f32;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  template <typename Element>
  SLOOP_HOST_DEVICE Element* row(int64_t index) const {
    return static_cast<Element*>(data) + index * stride;
  }

  [[nodiscard]] Tensor slice_rows(int first, int count) const;
  [[nodiscard]] Tensor first_rows(int count) const { return slice_rows(0, count); }
  [[nodiscard]] Tensor first_columns(int count) const;
};

}  // namespace sloop
