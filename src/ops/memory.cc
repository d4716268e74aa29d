#include "ops/memory.h"

namespace sloop {
namespace {

// Rows of 16-bit elements then start on a GPU's 128-byte cache lines.
constexpr int kStrideMultiple = 64;

size_t span_bytes(const Tensor& tensor) {
  return static_cast<size_t>(tensor.rows * tensor.stride) * scalar_bytes(tensor.type);
}

template <typename Element, typename Convert>
void upload_as(Backend& backend, const Tensor& tensor, std::span<const float> values,
               Convert convert) {
  std::vector<Element> staged(tensor.rows * tensor.stride);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    for (int column = 0; column < tensor.columns; ++column) {
      staged[row * tensor.stride + column] = convert(values[row * tensor.columns + column]);
    }
  }
  backend.upload(tensor.data, std::as_bytes(std::span(staged)));
}

}  // namespace

DeviceTensor::DeviceTensor(Backend& backend, ScalarType type, int rows, int columns)
    : buffer_(backend.allocate(bytes(type, rows, columns))),
      view_{.data = buffer_.get(),
            .type = type,
            .rows = rows,
            .columns = columns,
            .stride = round_up(columns, kStrideMultiple)} {}

size_t DeviceTensor::bytes(ScalarType type, int rows, int columns) {
  return static_cast<size_t>(rows) * round_up(columns, kStrideMultiple) * scalar_bytes(type);
}

void upload_tensor(Backend& backend, const Tensor& tensor, std::span<const float> values) {
  if (values.size() != static_cast<size_t>(tensor.rows) * tensor.columns) {
    fail("{} values do not fill a tensor of {} by {}", values.size(), tensor.rows, tensor.columns);
  }
  if (tensor.type == ScalarType::f32) {
    upload_as<float>(backend, tensor, values, std::identity());
  } else if (tensor.type == ScalarType::bf16) {
    upload_as<uint16_t>(backend, tensor, values, float_to_bf16);
  } else {
    fail("F16 is a storage type only");
  }
}

std::vector<float> download_tensor(Backend& backend, const Tensor& tensor) {
  std::vector<std::byte> staged(span_bytes(tensor));
  backend.download(staged, tensor.data);
  std::vector<float> values(static_cast<size_t>(tensor.rows) * tensor.columns);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    load_scalars(staged.data() + row * tensor.stride * scalar_bytes(tensor.type), tensor.type,
                 std::span(values).subspan(row * tensor.columns, tensor.columns));
  }
  return values;
}

}  // namespace sloop
