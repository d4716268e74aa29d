#include "weights/safetensors_weights.h"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "base/printable.h"
#include "weights/lattice/published.h"
#include "weights/quantized_tensors.h"

namespace sloop {

SafetensorsWeights::SafetensorsWeights(std::filesystem::path folder,
                                       QuantizationConfig quantization)
    : tensors_(std::move(folder)), quantization_(std::move(quantization)) {}

bool SafetensorsWeights::has(const std::string& name) const {
  return tensors_.has(find_codes(tensors_, name));
}

const StoredTensor& SafetensorsWeights::find_plain(const std::string& name,
                                                   const Shape& shape) const {
  const std::string codes = find_codes(tensors_, name);
  if (const StoredTensor& tensor = tensors_.find(codes); !tensor.type || codes != name) {
    tensors_.refuse(codes, fmt::format("is {}, but Sloop reads only single matrices quantised, and "
                                       "other tensors as BF16, F16 or F32",
                                       printable(tensor.dtype)));
  }
  return tensors_.find(name, shape);
}

bool SafetensorsWeights::differ(const std::string& first, const std::string& second) const {
  if (first == second || !has(first) || !has(second)) {
    return false;
  }
  const auto left = tensors_.find(find_codes(tensors_, first)).bytes;
  const auto right = tensors_.find(find_codes(tensors_, second)).bytes;
  const bool equal =
      left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size()) == 0;
  drop_pages();
  return !equal;
}

MatrixPart SafetensorsWeights::matrix(const std::string& name, int rows, int columns) const {
  const std::string codes = find_codes(tensors_, name);
  if (codes != name || !tensors_.find(name).type) {
    return describe_quantized(tensors_, quantization_, name, rows, columns);
  }
  const StoredTensor& tensor = tensors_.find(name, {rows, columns});
  return {.rows = rows, .data = tensor.bytes.data(), .type = *tensor.type};
}

MatrixPart SafetensorsWeights::stacked(const std::string& name, int count, int rows,
                                       int columns) const {
  if (const auto codes = lattice::find_published(tensors_, name)) {
    return lattice::describe_published(tensors_, *codes, {count, rows, columns});
  }
  const StoredTensor& tensor = find_plain(name, {count, rows, columns});
  return {.rows = count * rows, .data = tensor.bytes.data(), .type = *tensor.type};
}

std::vector<float> SafetensorsWeights::values(const std::string& name, const Shape& shape,
                                              Distribution /*random*/) const {
  constexpr int kDigits = sizeof(int64_t) / sizeof(uint16_t);
  if (shape.size() > 1 && shape.back() == kDigits && tensors_.has(name) &&
      tensors_.find(name).dtype == "I64") {
    const auto bytes = tensors_.find(name, Shape(shape.begin(), shape.end() - 1)).bytes;
    std::vector<uint16_t> digits(bytes.size() / sizeof(uint16_t));
    std::memcpy(digits.data(), bytes.data(), bytes.size());
    return {digits.begin(), digits.end()};
  }
  const StoredTensor& tensor = find_plain(name, shape);
  std::vector<float> values(tensor.bytes.size() / scalar_bytes(*tensor.type));
  load_scalars(tensor.bytes.data(), *tensor.type, values);
  return values;
}

}  // namespace sloop
