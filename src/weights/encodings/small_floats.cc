#include "weights/encodings/small_floats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "weights/formats/packed.h"

namespace sloop {
namespace {

using Fp4Codes = std::array<uint8_t, kBlockColumns>;

void store_fp4(const Fp4Codes& codes, uint32_t header, PackedBlock<WeightFormat::fp4>& block) {
  block.words[0] = header;
  block.set_codes(0, codes.data());
  block.set_codes(1, &codes[kGroupSize]);
}

class Nvfp4Row {
 public:
  Nvfp4Row(const MatrixPart& part, int64_t row, int columns)
      : scaling_(part.scaling),
        columns_(columns),
        codes_(static_cast<const uint8_t*>(part.data) + row * divide_up(columns, 2)),
        scales_(static_cast<const uint8_t*>(scaling_.scales) +
                row * divide_up(columns, kRunColumns)) {}

  void read(std::span<float> values) const {
    for (int column = 0; column < columns_; ++column) {
      const float scale = with_global(e4m3_to_float(scales_[column / kRunColumns]));
      values[column] = e2m1_to_float(codes_[column / 2] >> 4 * (column % 2)) * scale;
    }
  }

  void pack(PackedRow<WeightFormat::fp4> packed) const {
    packed.set_factor(with_global(1));
    for (int first = 0; first < columns_; first += kBlockColumns) {
      Fp4Codes codes{};
      uint32_t header = 0;
      for (int run = 0; run < kRunsPerBlock && first + run * kRunColumns < columns_; ++run) {
        const int column = first + run * kRunColumns;
        // The format's scales are positive: the codes take their sign, or stay zero.
        const float scale = e4m3_to_float(scales_[column / kRunColumns]);
        if (scale == 0) {
          continue;
        }
        header |= fp4::scale_byte(std::abs(scale)) << 8 * run;
        const int pairs = divide_up(std::min(kRunColumns, columns_ - column), 2);
        for (int pair = 0; pair < pairs; ++pair) {
          const int both = codes_[column / 2 + pair] ^ (scale < 0 ? 0x88 : 0);
          codes[run * kRunColumns + 2 * pair] = both & 0xf;
          codes[run * kRunColumns + 2 * pair + 1] = both >> 4;
        }
      }
      store_fp4(codes, header, packed[first / kBlockColumns]);
    }
  }

 private:
  [[nodiscard]] float with_global(float scale) const {
    return scaling_.global_divides ? scale / scaling_.global : scale * scaling_.global;
  }

  const Scaling& scaling_;
  int columns_;
  const uint8_t* codes_;
  const uint8_t* scales_;
};

class Mxfp4Row {
 public:
  Mxfp4Row(const MatrixPart& part, int64_t row, int columns)
      : groups_(static_cast<const Group*>(part.data) + row * (columns / kGroupSize),
                columns / kGroupSize) {}

  void read(std::span<float> values) const {
    for (size_t column = 0; column < values.size(); ++column) {
      const Group& group = groups_[column / kGroupSize];
      values[column] =
          std::ldexp(e2m1_to_float(group.code(column % kGroupSize)), group.exponent - kBias);
    }
  }

  // The row's largest scale becomes the format's largest. A group 2^32 times smaller becomes zero.
  void pack(PackedRow<WeightFormat::fp4> packed) const {
    const int largest = std::ranges::max(groups_, {}, &Group::exponent).exponent;
    const int shift = largest - fp4::kMostExponent;
    packed.set_factor(std::ldexp(1.0F, shift - kBias));
    for (size_t first = 0; first < groups_.size(); first += kGroupsPerBlock) {
      Fp4Codes codes{};
      uint32_t header = 0;
      for (size_t index = 0; index < kGroupsPerBlock && first + index < groups_.size(); ++index) {
        const Group& group = groups_[first + index];
        const int exponent = group.exponent - shift;
        if (exponent < fp4::kLeastExponent) {
          continue;
        }
        header |= fp4::scale_byte(std::ldexp(1.0F, exponent)) * 0x0101 << 16 * index;
        for (size_t column = 0; column < kGroupSize; ++column) {
          codes[index * kGroupSize + column] = group.code(column);
        }
      }
      store_fp4(codes, header, packed[static_cast<int>(first / kGroupsPerBlock)]);
    }
  }

 private:
  static constexpr int kBias = 127;

  struct Group {
    uint8_t exponent;
    std::array<uint8_t, 16> nibbles;

    [[nodiscard]] uint8_t code(size_t column) const {
      return nibbles[column % 16] >> 4 * (column / 16) & 0xf;
    }
  };

  std::span<const Group> groups_;
};

class Fp8Row {
 public:
  Fp8Row(const MatrixPart& part, int64_t row, int columns)
      : scaling_(part.scaling),
        columns_(columns),
        codes_(static_cast<const uint8_t*>(part.data) + row * columns),
        first_scale_(row / scaling_.tile_rows * divide_up(columns, scaling_.tile_columns)) {}

  void read(std::span<float> values) const {
    for (int column = 0; column < columns_; ++column) {
      values[column] = e4m3_to_float(codes_[column]) * scale(column);
    }
  }

  void pack(PackedRow<WeightFormat::fp8> packed) const {
    const bool one_scale = scaling_.tile_columns >= columns_;
    packed.set_factor(one_scale ? scale(0) : 1);
    for (int first = 0; first < columns_; first += kBlockColumns) {
      auto& block = packed[first / kBlockColumns];
      block = {{bit_cast<uint32_t>(one_scale ? 1 : scale(first))}};
      std::memcpy(&block.words[1], codes_ + first, std::min(kBlockColumns, columns_ - first));
    }
  }

 private:
  [[nodiscard]] float scale(int column) const {
    return load_scalar(scaling_.scales, scaling_.type,
                       first_scale_ + column / scaling_.tile_columns);
  }

  const Scaling& scaling_;
  int columns_;
  const uint8_t* codes_;
  int64_t first_scale_;
};

}  // namespace

void read_small_floats(const MatrixPart& part, int row, std::span<float> values) {
  const auto columns = static_cast<int>(values.size());
  if (part.encoding == Encoding::nvfp4) {
    Nvfp4Row(part, row, columns).read(values);
  } else if (part.encoding == Encoding::mxfp4) {
    Mxfp4Row(part, row, columns).read(values);
  } else {
    Fp8Row(part, row, columns).read(values);
  }
}

void pack_small_floats(const MatrixPart& part, int row, int columns, std::byte* packed) {
  if (part.encoding == Encoding::nvfp4) {
    Nvfp4Row(part, row, columns).pack(PackedRow<WeightFormat::fp4>(packed));
  } else if (part.encoding == Encoding::mxfp4) {
    Mxfp4Row(part, row, columns).pack(PackedRow<WeightFormat::fp4>(packed));
  } else {
    Fp8Row(part, row, columns).pack(PackedRow<WeightFormat::fp8>(packed));
  }
}

}  // namespace sloop
