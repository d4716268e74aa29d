#include "weights/encodings/scaled_integers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "weights/encodings/unaligned.h"
#include "weights/formats/scalars.h"

namespace sloop {
namespace {

// The nibbles of an AWQ word hold rows 0, 2, 4, 6, 1, 3, 5, 7.
int awq_field(int row) {
  return row % 8 / 2 + row % 2 * 4;
}

uint32_t field_of(uint32_t word, int bits, int field) {
  return word >> bits * field & ((1U << bits) - 1);
}

int8_t to_signed(uint32_t code, int bits) {
  return static_cast<int8_t>(bits == 8 ? code ^ 0x80U : code);
}

template <int Bits>
void unpack_words(std::span<const uint32_t> words, int8_t* codes) {
  for (const uint32_t word : words) {
    for (int field = 0; field < 32 / Bits; ++field) {
      *codes++ = to_signed(field_of(word, Bits, field), Bits);
    }
  }
}

// A power of two that brings a row's largest scale near the top of F16's range. There a BF16 is
// exact down to 2^-31 of the largest.
float range_factor(std::span<const float> scales) {
  float largest = 0;
  for (const float scale : scales) {
    largest = std::max(largest, std::abs(scale));
  }
  return std::isnormal(largest) ? std::ldexp(1.0F, std::max(std::ilogb(largest) - 14, -126)) : 1.0F;
}

}  // namespace

ScaledIntegers::ScaledIntegers(const MatrixPart& part, int columns)
    : part_(part),
      scaling_(part.scaling),
      columns_(columns),
      per_word_(32 / scaling_.bits),
      codes_(round_up(columns, kGroupSize)),
      zeros_(divide_up(columns, scaling_.tile_columns)),
      scales_(zeros_.size()),
      words_(part.encoding == Encoding::awq ? columns : divide_up(columns, per_word_)) {}

bool ScaledIntegers::has_whole_groups(const Scaling& scaling, int columns) {
  if (scaling.column_groups == nullptr) {
    return scaling.tile_columns >= columns || scaling.tile_columns % kGroupSize == 0;
  }
  const auto tile_of = [&](int column) {
    return load_element<int32_t>(scaling.column_groups, column);
  };
  for (int column = 0; column < columns; ++column) {
    if (tile_of(column) != tile_of(column - column % kGroupSize)) {
      return false;
    }
  }
  return true;
}

void ScaledIntegers::read_codes(int row) {
  const int64_t count = std::ssize(words_);
  const int64_t stored_rows = scaling_.stored_rows;
  if (part_.encoding == Encoding::int8) {
    std::memcpy(codes_.data(), static_cast<const int8_t*>(part_.data) + int64_t{row} * columns_,
                columns_);
    return;
  }
  if (part_.encoding == Encoding::awq) {
    if (word_column_ != row / 8) {
      word_column_ = row / 8;
      for (int64_t column = 0; column < count; ++column) {
        words_[column] =
            load_element<uint32_t>(part_.data, column * divide_up(stored_rows, 8) + word_column_);
      }
    }
    std::ranges::transform(words_, codes_.begin(), [field = awq_field(row)](uint32_t word) {
      return static_cast<int8_t>(field_of(word, 4, field));
    });
    return;
  }
  const bool transposed = part_.encoding == Encoding::gptq;
  for (int64_t word = 0; word < count; ++word) {
    words_[word] = load_element<uint32_t>(
        part_.data, transposed ? word * stored_rows + row : row * count + word);
  }
  (scaling_.bits == 8 ? unpack_words<8> : unpack_words<4>)(words_, codes_.data());
}

int ScaledIntegers::zero(int row, int tile) const {
  const int64_t tiles = std::ssize(zeros_);
  if (part_.encoding == Encoding::int8) {
    const int64_t index = row / scaling_.tile_rows * tiles + tile;
    return scaling_.zeros == nullptr ? 0 : load_element<int8_t>(scaling_.zeros, index);
  }
  if (scaling_.zeros == nullptr) {
    return to_signed(1U << (scaling_.bits - 1), scaling_.bits);
  }
  const int64_t index =
      part_.encoding == Encoding::packed_integers
          ? row / scaling_.tile_rows / per_word_ * tiles + tile
          : int64_t{tile} * divide_up(scaling_.stored_rows, per_word_) + row / per_word_;
  const int field =
      part_.encoding == Encoding::awq ? awq_field(row) : row / scaling_.tile_rows % per_word_;
  const uint32_t stored =
      field_of(load_element<uint32_t>(scaling_.zeros, index), scaling_.bits, field);
  return to_signed(stored + scaling_.zero_offset, scaling_.bits);
}

void ScaledIntegers::read(int row) {
  read_codes(row);
  const bool transposed = part_.encoding == Encoding::awq || part_.encoding == Encoding::gptq;
  for (int tile = 0; tile < std::ssize(scales_); ++tile) {
    const int64_t index = transposed ? int64_t{tile} * scaling_.stored_rows + row
                                     : row / scaling_.tile_rows * std::ssize(scales_) + tile;
    scales_[tile] = load_scalar(scaling_.scales, scaling_.type, index);
    zeros_[tile] = static_cast<int8_t>(zero(row, tile));
  }
}

int ScaledIntegers::tile_of(int column) const {
  return scaling_.column_groups == nullptr ? column / scaling_.tile_columns
                                           : load_element<int32_t>(scaling_.column_groups, column);
}

void ScaledIntegers::read_values(int row, std::span<float> values) {
  read(row);
  for (int column = 0; column < columns_; ++column) {
    const int tile = tile_of(column);
    values[column] = static_cast<float>(codes_[column] - zeros_[tile]) * scales_[tile];
  }
}

float ScaledIntegers::read_groups(int row, std::span<IntegerGroup> groups) {
  read(row);
  const bool is_f16 = scaling_.type == ScalarType::f16;
  const bool factor_is_scale = !is_f16 && scales_.size() == 1;
  const float factor = is_f16 ? 1 : (factor_is_scale ? scales_[0] : range_factor(scales_));
  for (int first = 0; first < columns_; first += kGroupSize) {
    const int tile = tile_of(first);
    IntegerGroup& group = groups[first / kGroupSize];
    std::copy_n(&codes_[first], kGroupSize, group.codes.begin());
    group.set_grid(factor_is_scale ? kF16One : float_to_f16(scales_[tile] / factor), zeros_[tile]);
    if (zeros_[tile] == INT8_MIN) {
      group.minimum_unit ^= kF16Sign;  // The count cannot be 128, and has stayed -128.
    }
  }
  return factor;
}

}  // namespace sloop
