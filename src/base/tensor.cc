#include "base/tensor.h"

#include "base/error.h"

namespace sloop {
namespace {

// The type is a template argument so that the loop has no branch and vectorises.
template <ScalarType Type>
void widen(const void* data, std::span<float> values) {
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = load_scalar(data, Type, static_cast<int64_t>(index));
  }
}

}  // namespace

void load_scalars(const void* data, ScalarType type, std::span<float> values) {
  switch (type) {
    case ScalarType::f32:
      widen<ScalarType::f32>(data, values);
      break;
    case ScalarType::bf16:
      widen<ScalarType::bf16>(data, values);
      break;
    case ScalarType::f16:
      widen<ScalarType::f16>(data, values);
      break;
  }
}

Tensor Tensor::slice_rows(int first, int count) const {
  if (first < 0 || count < 0 || first + count > rows) {
    fail("rows {} to {} are outside a tensor of {} rows", first, first + count, rows);
  }
  Tensor slice = *this;
  slice.data = static_cast<std::byte*>(data) + first * stride * scalar_bytes(type);
  slice.rows = count;
  return slice;
}

Tensor Tensor::first_columns(int count) const {
  if (count < 0 || count > columns) {
    fail("{} columns do not fit a tensor of {} columns", count, columns);
  }
  Tensor slice = *this;
  slice.columns = count;
  return slice;
}

}  // namespace sloop
