#include "weights/lattice/published.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <numeric>

#include "base/printable.h"
#include "weights/lattice/codebook.h"

namespace sloop::lattice {
namespace {

const void* typed_data(const SafetensorsFolder& tensors, const std::string& name,
                       std::string_view dtype, const Shape& shape) {
  if (const std::string& stored = tensors.find(name).dtype; stored != dtype) {
    tensors.refuse(name, fmt::format("is {}, but must be {}", printable(stored), dtype));
  }
  return tensors.find(name, shape).bytes.data();
}

const int8_t* checked_bytes(const SafetensorsFolder& tensors, const std::string& name,
                            const Shape& shape, std::initializer_list<int> magnitudes) {
  const auto* values = static_cast<const int8_t*>(typed_data(tensors, name, "I8", shape));
  for (const int value : std::span(values, tensors.find(name).bytes.size())) {
    if (std::ranges::count(magnitudes, std::abs(value)) == 0) {
      tensors.refuse(name, fmt::format("holds {}, which E8P does not allow there", value));
    }
  }
  return values;
}

}  // namespace

std::optional<std::string> find_published(const SafetensorsFolder& tensors,
                                          const std::string& name) {
  if (tensors.has(name)) {
    return std::nullopt;
  }
  const std::string module = name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
  for (std::string codes :
       {name + ".packed", name + ".int8", module + ".packed", module + ".int8"}) {
    if (tensors.has(codes)) {
      return codes;
    }
  }
  return std::nullopt;
}

Scaling published_codebook(const SafetensorsFolder& tensors, int columns) {
  const std::string signs = fmt::format("orinfer.rotation.k{}.signs", columns);
  return {.basis = checked_bytes(tensors, "orinfer.e8p_q4.basis", {kPatterns, kPointColumns},
                                 {2, 6, 10}),
          .signs = checked_bytes(tensors, signs, {columns}, {1})};
}

MatrixPart describe_published(const SafetensorsFolder& tensors, const std::string& codes,
                              const Shape& shape) {
  const auto columns = static_cast<int>(shape.back());
  const Shape row_shape(shape.begin(), shape.end() - 1);
  const auto rows = static_cast<int>(
      std::reduce(row_shape.begin(), row_shape.end(), int64_t{1}, std::multiplies()));
  const bool has_points = codes.ends_with(".packed");
  if (columns % kRotatedColumns != 0) {
    tensors.refuse(codes,
                   fmt::format("has rows of {} weights, but its rotation needs a multiple of {}",
                               columns, kRotatedColumns));
  }
  if (has_points && tensors.find(codes).shape == Shape{columns / kRotatedColumns, rows, 16}) {
    tensors.refuse(codes,
                   "is cut into tiles, as in a package that is ready to serve; Sloop reads the "
                   "converted checkpoint that such a package is built from");
  }
  Shape stored = row_shape;
  stored.push_back(has_points ? columns / kPointColumns : columns);
  const void* data = typed_data(tensors, codes, has_points ? "U32" : "I8", stored);

  const std::string scale_name = codes.substr(0, codes.rfind('.')) + ".scale";
  const StoredTensor& scales = tensors.find(scale_name, row_shape);
  if (!scales.type) {
    tensors.refuse(scale_name,
                   fmt::format("is {}, but must be BF16, F16 or F32", printable(scales.dtype)));
  }
  Scaling scaling = published_codebook(tensors, columns);
  scaling.scales = scales.bytes.data();
  scaling.type = *scales.type;
  scaling.tile_columns = columns;
  scaling.bits = has_points ? 4 : 8;
  scaling.stored_rows = rows;
  return {.rows = rows,
          .data = data,
          .encoding = has_points ? Encoding::e8p : Encoding::rotated_int8,
          .scaling = scaling};
}

}  // namespace sloop::lattice
