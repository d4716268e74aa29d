#include "tests/weights/stored_tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include "weights/formats/scalars.h"

namespace sloop::test {
namespace {

using enum ScalarType;

// Where a GGUF block has its F16 units, and how many units a typical weight is.
struct Units {
  std::vector<int> offsets;
  float weight;
  WeightFormat format;
};

const std::map<Encoding, Units>& block_units() {
  static const std::map<Encoding, Units> kUnits = {
      {Encoding::q8_0, {{0}, 74, WeightFormat::q8}},
      {Encoding::q4_0, {{0}, 5, WeightFormat::k4}},
      {Encoding::q4_1, {{0, 2}, 9, WeightFormat::k8}},
      {Encoding::q5_0, {{0}, 9, WeightFormat::k6}},
      {Encoding::q5_1, {{0, 2}, 18, WeightFormat::k8}},
      {Encoding::q2_k, {{80, 82}, 16, WeightFormat::k8}},
      {Encoding::q3_k, {{108}, 43, WeightFormat::k6}},
      {Encoding::q4_k, {{0, 2}, 300, WeightFormat::k4}},
      {Encoding::q5_k, {{0, 2}, 600, WeightFormat::k6}},
      {Encoding::q6_k, {{208}, 1400, WeightFormat::k6}},
      {Encoding::iq4_nl, {{0}, 68, WeightFormat::q8}},
      {Encoding::iq4_xs, {{0}, 1300, WeightFormat::k8}},
      {Encoding::mxfp4, {{}, 3, WeightFormat::fp4}},
  };
  return kUnits;
}

std::vector<StoredKind> list_kinds() {
  constexpr auto kK4 = WeightFormat::k4;
  constexpr auto kK8 = WeightFormat::k8;
  constexpr auto kPacked = Encoding::packed_integers;
  std::vector<StoredKind> kinds = {
      {"NVFP4 of ModelOpt", Encoding::nvfp4, WeightFormat::fp4},
      {"NVFP4 of compressed-tensors", Encoding::nvfp4, WeightFormat::fp4, {.global_divides = true}},
      {"FP8 by block",
       Encoding::fp8,
       WeightFormat::fp8,
       {.type = bf16, .tile_rows = 32, .tile_columns = 128}},
      {"FP8 by tensor", Encoding::fp8, WeightFormat::fp8, {.tile_rows = 0}},
      {"FP8 by channel", Encoding::fp8, WeightFormat::fp8, {.type = f16}},
      {"FP8 by group", Encoding::fp8, WeightFormat::f32, {.tile_columns = 16}},
      {"AWQ", Encoding::awq, kK4, {.type = f16, .tile_columns = 128}, true},
      {"GPTQ", Encoding::gptq, kK4, {.type = f16, .tile_columns = 32, .zero_offset = 1}, true},
      {"GPTQ of 8 bits", Encoding::gptq, kK8, {.type = f16, .tile_columns = 64, .bits = 8}, true},
      {"GPTQ in order of activation",
       Encoding::gptq,
       WeightFormat::f32,
       {.type = f16, .tile_columns = 64},
       true,
       true},
      {"INT4", kPacked, kK4, {.type = bf16, .tile_columns = 32}},
      {"INT4 with zeros", kPacked, kK4, {.type = bf16, .tile_columns = 128}, true},
      {"packed INT8", kPacked, WeightFormat::q8, {.type = f16, .tile_columns = 64, .bits = 8}},
      {"INT8 by channel", Encoding::int8, kK8, {.bits = 8}, true},
  };
  for (const BlockType& type : block_types()) {
    kinds.push_back(
        {std::string(type.name), type.encoding, block_units().at(type.encoding).format});
  }
  return kinds;
}

float e4m3(int code) {
  const int exponent = code >> 3 & 15;
  const auto mantissa = static_cast<float>(code & 7);
  const float magnitude =
      exponent == 0 ? std::ldexp(mantissa / 8, -6) : std::ldexp(1 + mantissa / 8, exponent - 7);
  return code < 128 ? magnitude : -magnitude;
}

// Sets field `field` of word `word`, in an array of little-endian words that grows as it must.
void put_field(std::vector<uint8_t>& bytes, int word, int field, int bits, unsigned value) {
  const size_t bit = size_t{32} * word + size_t{1} * field * bits;
  bytes.resize(std::max(bytes.size(), size_t{4} * (word + 1)));
  bytes[bit / 8] |= value << bit % 8;
}

}  // namespace

const std::vector<StoredKind>& every_stored_kind() {
  static const std::vector<StoredKind> kKinds = list_kinds();
  return kKinds;
}

const StoredKind& stored_kind(Encoding encoding) {
  return *std::ranges::find(every_stored_kind(), encoding, &StoredKind::encoding);
}

RandomTensor::RandomTensor(const StoredKind& kind, int rows, int columns, unsigned seed)
    : random_(seed),
      rows_(rows),
      columns_(columns),
      deviation_(1 / std::sqrt(static_cast<float>(columns))),
      part_{.rows = rows, .encoding = kind.encoding, .scaling = kind.scaling} {
  Scaling& scaling = part_.scaling;
  scaling.tile_rows = scaling.tile_rows == 0 ? rows : scaling.tile_rows;
  scaling.tile_columns = scaling.tile_columns == 0 ? columns : scaling.tile_columns;
  scaling.stored_rows = rows;
  if (const auto type = find_block_type(kind.encoding)) {
    make_blocks(*type);
  } else if (kind.encoding == Encoding::nvfp4) {
    make_nvfp4();
  } else if (kind.encoding == Encoding::fp8) {
    make_fp8();
  } else {
    make_integers(kind);
  }
  // One byte in front leaves them unaligned, as a checkpoint may.
  for (std::vector<uint8_t>* bytes : {&codes_, &scales_, &zeros_}) {
    bytes->insert(bytes->begin(), 0);
  }
  part_.data = codes_.data() + 1;
  scaling.scales = scales_.data() + 1;
  scaling.zeros = kind.has_zeros ? zeros_.data() + 1 : nullptr;
  scaling.column_groups = kind.encoding == Encoding::gptq ? groups_.data() : nullptr;
}

void RandomTensor::make_blocks(const BlockType& type) {
  const Units& units = block_units().at(type.encoding);
  codes_.resize(size_t{1} * rows_ * (columns_ / type.columns) * type.bytes);
  std::ranges::generate(codes_, [this] { return below(256); });
  std::uniform_real_distribution<float> spread(-1.5, 1.5);
  for (size_t block = 0; block < codes_.size(); block += type.bytes) {
    for (const int offset : units.offsets) {
      const uint16_t unit = float_to_f16(spread(random_) * deviation_ / units.weight);
      std::memcpy(&codes_[block + offset], &unit, sizeof(unit));
    }
    if (type.encoding == Encoding::mxfp4) {
      codes_[block] = 127 + std::ilogb(deviation_) - below(20);
    }
  }
}

std::vector<float> RandomTensor::make_scales(size_t count, float size) {
  const ScalarType type = part_.scaling.type;
  std::vector<float> scales(count);
  scales_.resize(count * scalar_bytes(type));
  for (size_t index = 0; index < count; ++index) {
    const float scale = size * std::uniform_real_distribution<float>(0.3, 1.5)(random_);
    const uint32_t bits = type == f32 ? bit_cast<uint32_t>(scale)
                                      : (type == f16 ? float_to_f16(scale) : float_to_bf16(scale));
    std::memcpy(&scales_[index * scalar_bytes(type)], &bits, scalar_bytes(type));
  }
  load_scalars(scales_.data(), type, scales);
  return scales;
}

void RandomTensor::make_nvfp4() {
  constexpr std::array kMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  Scaling& scaling = part_.scaling;
  const float factor = deviation_ / static_cast<float>(200 + below(200));
  scaling.global = scaling.global_divides ? 1 / factor : factor;
  for (int index = 0; index < rows_ * columns_; ++index) {
    if (index % 16 == 0) {
      scales_.push_back(below(127));
    }
    const unsigned code = below(16);
    put_field(codes_, index / 8, index % 8, 4, code);
    const float scale = e4m3(scales_.back());
    values_.push_back(kMagnitudes[code % 8] * (code < 8 ? 1.0F : -1.0F) *
                      (scaling.global_divides ? scale / scaling.global : scale * scaling.global));
  }
}

void RandomTensor::make_fp8() {
  const Scaling& scaling = part_.scaling;
  const int across = divide_up(columns_, scaling.tile_columns);
  const std::vector<float> scales =
      make_scales(size_t{1} * across * divide_up(rows_, scaling.tile_rows), deviation_ / 100);
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < columns_; ++column) {
      codes_.push_back(below(127) + 128 * below(2));
      values_.push_back(e4m3(codes_.back()) *
                        scales[row / scaling.tile_rows * across + column / scaling.tile_columns]);
    }
  }
}

void RandomTensor::make_integers(const StoredKind& kind) {
  constexpr std::array kAwqRows = {0, 2, 4, 6, 1, 3, 5, 7};
  const Scaling& scaling = part_.scaling;
  const int bits = scaling.bits;
  const int per_word = 32 / bits;
  const unsigned levels = 1U << bits;
  const int groups = columns_ / scaling.tile_columns;
  const bool is_awq = kind.encoding == Encoding::awq;
  const bool transposed = is_awq || kind.encoding == Encoding::gptq;
  // Signed bytes differ from unsigned codes only in their top bit.
  const unsigned flip = kind.encoding == Encoding::int8 ? 128 : 0;

  for (int column = 0; column < columns_; ++column) {
    groups_.push_back(column / scaling.tile_columns);
  }
  if (kind.shuffles_groups) {
    std::ranges::shuffle(groups_, random_);
  }
  const std::vector<float> scales =
      make_scales(size_t{1} * rows_ * groups, 2.5F * deviation_ / static_cast<float>(levels));
  for (int row = 0; row < rows_; ++row) {
    const int row_field =
        is_awq ? static_cast<int>(std::ranges::find(kAwqRows, row % 8) - kAwqRows.begin())
               : row % per_word;
    const auto across_rows = [&](int line) { return line * (rows_ / per_word) + row / per_word; };
    std::vector<unsigned> zeros(groups, levels / 2);
    for (int group = 0; group < groups && kind.has_zeros; ++group) {
      const unsigned stored = row == 0 ? 0 : below(levels);
      zeros[group] = stored + scaling.zero_offset;
      if (kind.encoding == Encoding::int8) {
        zeros_.push_back(stored ^ flip);
      } else {
        put_field(zeros_, transposed ? across_rows(group) : row / per_word * groups + group,
                  row_field, bits, stored);
      }
    }
    for (int column = 0; column < columns_; ++column) {
      const unsigned code = below(levels);
      if (is_awq) {
        put_field(codes_, across_rows(column), row_field, bits, code);
      } else {
        put_field(
            codes_,
            transposed ? column / per_word * rows_ + row : (row * columns_ + column) / per_word,
            column % per_word, bits, code ^ flip);
      }
      const int group = groups_[column];
      values_.push_back((static_cast<float>(code) - static_cast<float>(zeros[group])) *
                        scales[transposed ? group * rows_ + row : row * groups + group]);
    }
  }
}

}  // namespace sloop::test
