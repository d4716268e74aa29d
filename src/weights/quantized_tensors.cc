#include "weights/quantized_tensors.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <string_view>

#include "base/printable.h"
#include "weights/lattice/published.h"

namespace sloop {
namespace {

constexpr std::string_view kWeight = "weight";
constexpr int kWordBits = 32;
constexpr int kNvfp4Group = 16;

// One matrix, and the tensors of its module.
class QuantizedModule {
 public:
  QuantizedModule(const SafetensorsFolder& tensors, const QuantizationConfig& config,
                  const std::string& name, int rows, int columns)
      : tensors_(tensors),
        config_(config),
        prefix_(name.substr(0, name.size() - kWeight.size())),
        rows_(rows),
        columns_(columns) {}

  [[nodiscard]] MatrixPart describe(const std::string& codes) const {
    if (has("pre_quant_scale")) {
      refuse("pre_quant_scale", "scales a layer's input, which Sloop does not do");
    }
    const std::string& dtype = find(codes).dtype;
    if (codes == "qweight") {
      return find(codes).shape == Shape{columns_, words(rows_, 4)} && !has("g_idx") ? awq()
                                                                                    : gptq();
    }
    if (dtype == "U8") {
      return nvfp4(codes);
    }
    if (codes == "weight_packed") {
      return packed_integers();
    }
    if (dtype != "F8_E4M3" && dtype != "I8") {
      refuse(codes, fmt::format("is {}; Sloop reads BF16, F16, F32, F8_E4M3, I8, and NVFP4 in U8",
                                printable(dtype)));
    }
    return bytes(dtype);
  }

 private:
  static int64_t words(int count, int bits) { return divide_up(count, kWordBits / bits); }

  [[nodiscard]] bool has(const std::string& kind) const { return tensors_.has(prefix_ + kind); }
  [[nodiscard]] const StoredTensor& find(const std::string& kind) const {
    return tensors_.find(prefix_ + kind);
  }
  [[noreturn]] void refuse(const std::string& kind, std::string_view reason) const {
    tensors_.refuse(prefix_ + kind, reason);
  }

  [[nodiscard]] const void* data(const std::string& kind, std::string_view dtype,
                                 const Shape& shape) const {
    if (find(kind).dtype != dtype) {
      refuse(kind, fmt::format("is {}, but must be {}", printable(find(kind).dtype), dtype));
    }
    return tensors_.find(prefix_ + kind, shape).bytes.data();
  }

  [[nodiscard]] const StoredTensor& numbers(const std::string& kind) const {
    const StoredTensor& tensor = find(kind);
    if (!tensor.type) {
      refuse(kind, fmt::format("is {}, but must be BF16, F16 or F32", printable(tensor.dtype)));
    }
    return tensor;
  }

  // The size of each of `count` tiles that cover `size`.
  [[nodiscard]] int tile_size(const std::string& kind, int size, int64_t count) const {
    if (count == 1) {
      return size;
    }
    for (const int stated : config_.tile_sizes) {
      if (divide_up(size, stated) == count) {
        return stated;
      }
    }
    if (count < 1 || size % count != 0) {
      refuse(kind, fmt::format("has {} scales along a side of {} weights, which fits no group size",
                               count, size));
    }
    return static_cast<int>(size / count);
  }

  // A scalar, one for each row, or a matrix of [row tiles, column tiles].
  [[nodiscard]] Scaling tiled_scales(const std::string& kind) const {
    const StoredTensor& scales = numbers(kind);
    if (scales.shape.size() > 2) {
      refuse(kind, "has more than two dimensions");
    }
    Shape tiles = scales.shape;
    tiles.resize(2, 1);
    return {.scales = scales.bytes.data(),
            .type = *scales.type,
            .tile_rows = tile_size(kind, rows_, tiles[0]),
            .tile_columns = tile_size(kind, columns_, tiles[1]),
            .stored_rows = rows_};
  }

  // The width of a code, from how many words hold a row or a column of them.
  [[nodiscard]] int code_bits(const std::string& kind, size_t dimension) const {
    const Shape& shape = find(kind).shape;
    const bool is_wide = shape.size() == 2 && shape[dimension] == words(columns_, 8);
    return is_wide && words(columns_, 8) != words(columns_, 4) ? 8 : 4;
  }

  // Null where the groups are plain runs of columns.
  [[nodiscard]] const void* column_groups(const std::string& kind, int group_size) const {
    if (!has(kind)) {
      return nullptr;
    }
    const void* stored = data(kind, "I32", {columns_});
    std::vector<int32_t> groups(columns_);
    std::memcpy(groups.data(), stored, groups.size() * sizeof(int32_t));
    // compressed-tensors saves -1 where it has chosen no order.
    if (groups == std::vector<int32_t>(columns_, -1)) {
      return nullptr;
    }
    bool in_runs = true;
    for (int column = 0; column < columns_; ++column) {
      if (groups[column] < 0 || groups[column] >= divide_up(columns_, group_size)) {
        refuse(kind, fmt::format("puts column {} in group {}, but there are {} groups", column,
                                 groups[column], divide_up(columns_, group_size)));
      }
      in_runs = in_runs && groups[column] == column / group_size;
    }
    return in_runs ? nullptr : stored;
  }

  [[nodiscard]] MatrixPart part(Encoding encoding, const void* codes,
                                const Scaling& scaling) const {
    return {.rows = rows_, .data = codes, .encoding = encoding, .scaling = scaling};
  }

  [[nodiscard]] MatrixPart nvfp4(const std::string& codes) const {
    // compressed-tensors stores the inverse of what ModelOpt does.
    const bool divides = codes == "weight_packed";
    const void* packed = data(codes, "U8", {rows_, divide_up(columns_, 2)});
    const void* scales = data("weight_scale", "F8_E4M3", {rows_, divide_up(columns_, kNvfp4Group)});
    const std::string kind = divides ? "weight_global_scale" : "weight_scale_2";
    const StoredTensor& stored = numbers(kind);
    if (std::ssize(stored.bytes) != scalar_bytes(*stored.type)) {
      refuse(kind, "must hold one number");
    }
    const float global = load_scalar(stored.bytes.data(), *stored.type, 0);
    if (!std::isfinite(global) || (divides && global == 0)) {
      refuse(kind, fmt::format("is {}, which is no scale", global));
    }
    return part(Encoding::nvfp4, packed,
                {.scales = scales,
                 .tile_columns = kNvfp4Group,
                 .global = global,
                 .global_divides = divides,
                 .stored_rows = rows_});
  }

  // FP8 or INT8. The scale that is called an inverse multiplies, as the other does.
  [[nodiscard]] MatrixPart bytes(const std::string& dtype) const {
    const void* codes = data("weight", dtype, {rows_, columns_});
    const std::string kind = has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    Scaling scaling = tiled_scales(kind);
    scaling.bits = 8;
    if (dtype != "I8") {
      return part(Encoding::fp8, codes, scaling);
    }
    if (has("weight_zero_point")) {
      scaling.zeros = data("weight_zero_point", "I8", find(kind).shape);
    }
    scaling.column_groups = column_groups("weight_g_idx", scaling.tile_columns);
    return part(Encoding::int8, codes, scaling);
  }

  [[nodiscard]] MatrixPart packed_integers() const {
    const int bits = code_bits("weight_packed", 1);
    const void* codes = data("weight_packed", "I32", {rows_, words(columns_, bits)});
    Scaling scaling = tiled_scales("weight_scale");
    scaling.bits = bits;
    if (has("weight_zero_point")) {
      if (scaling.tile_rows != 1) {
        refuse("weight_zero_point", "is supported only with scales for each row");
      }
      scaling.zeros = data("weight_zero_point", "I32",
                           {words(rows_, bits), divide_up(columns_, scaling.tile_columns)});
    }
    scaling.column_groups = column_groups("weight_g_idx", scaling.tile_columns);
    return part(Encoding::packed_integers, codes, scaling);
  }

  // AWQ and GPTQ keep scales and zeros as [groups, rows].
  [[nodiscard]] Scaling group_major_scales(int bits) const {
    const StoredTensor& scales = numbers("scales");
    const int64_t groups = scales.shape.empty() ? 1 : scales.shape.front();
    return {.scales = tensors_.find(prefix_ + "scales", {groups, rows_}).bytes.data(),
            .type = *scales.type,
            .tile_columns = tile_size("scales", columns_, groups),
            .bits = bits,
            .stored_rows = rows_,
            .zeros = has("qzeros") ? data("qzeros", "I32", {groups, words(rows_, bits)}) : nullptr};
  }

  [[nodiscard]] MatrixPart awq() const {
    return part(Encoding::awq, data("qweight", "I32", {columns_, words(rows_, 4)}),
                group_major_scales(4));
  }

  [[nodiscard]] MatrixPart gptq() const {
    const int bits = code_bits("qweight", 0);
    const void* codes = data("qweight", "I32", {words(columns_, bits), rows_});
    Scaling scaling = group_major_scales(bits);
    scaling.zero_offset = scaling.zeros == nullptr ? 0 : config_.gptq_zero_offset;
    scaling.column_groups = column_groups("g_idx", scaling.tile_columns);
    return part(Encoding::gptq, codes, scaling);
  }

  const SafetensorsFolder& tensors_;
  const QuantizationConfig& config_;
  std::string prefix_;  // Of the module's tensors, with its dot.
  int rows_;
  int columns_;
};

}  // namespace

std::string find_codes(const SafetensorsFolder& tensors, const std::string& name) {
  if (name.ends_with(kWeight) && !tensors.has(name)) {
    for (const char* kind : {"weight_packed", "qweight"}) {
      std::string codes = name.substr(0, name.size() - kWeight.size()) + kind;
      if (tensors.has(codes)) {
        return codes;
      }
    }
  }
  return lattice::find_published(tensors, name).value_or(name);
}

MatrixPart describe_quantized(const SafetensorsFolder& tensors, const QuantizationConfig& config,
                              const std::string& name, int rows, int columns) {
  if (const auto codes = lattice::find_published(tensors, name)) {
    return lattice::describe_published(tensors, *codes, {rows, columns});
  }
  if (!name.ends_with(kWeight)) {
    tensors.refuse(name, "is quantised, but Sloop reads only a module's weight so");
  }
  const std::string kind = find_codes(tensors, name).substr(name.size() - kWeight.size());
  return QuantizedModule(tensors, config, name, rows, columns).describe(kind);
}

}  // namespace sloop
