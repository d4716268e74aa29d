#pragma once

// Rounding to fp8 or q8 with one scale for a whole row. Only then can 8-bit tensor cores sum a row
// without stopping. Host and device give the same bytes.

#include "weights/formats/packed.h"
#include "weights/input_rounding.h"

namespace sloop {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestInt8 = 127;
// A row of zeros is scaled as if it reached this, so that its scale has an inverse.
inline constexpr float kLeastRowRange = 0x1p-100F;

constexpr bool rounds_q4_to_fp8(WeightFormat format, const InputRounding& rounding) {
  return format == WeightFormat::q4 && rounding.precision == Precision::fp8;
}

constexpr bool has_whole_rows(WeightFormat format, const InputRounding& rounding) {
  return format != WeightFormat::q4 && rounding.precision != Precision::bf16;
}

// Rounds to nearest, ties to even, and stops at the largest finite value.
SLOOP_HOST_DEVICE inline uint8_t float_to_e4m3(float value) {
  const uint32_t sign = bit_cast<uint32_t>(value) >> 24 & 0x80U;
  const float magnitude = fabsf(value) < kLargestE4m3 ? fabsf(value) : kLargestE4m3;
  // Floats just above 2^14 are as far apart as the subnormal codes.
  const uint32_t subnormal = bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xfU;
  const auto bits = bit_cast<uint32_t>(magnitude);
  const uint32_t normal = ((bits + 0x7ffffU + (bits >> 20 & 1U)) >> 20) - ((127 - 7) << 3);
  return static_cast<uint8_t>(sign | (magnitude < 0x1p-6F ? subnormal : normal));
}

// Fills one block of a row from kBlockColumns values. `largest` is the whole row's magnitude.
template <WeightFormat Format>
SLOOP_HOST_DEVICE inline void quantize_in_whole_row(const float* values, float largest,
                                                    PackedRow<Format> row, int block) {
  static_assert(Format == WeightFormat::fp8 || Format == WeightFormat::q8);
  uint8_t codes[kBlockColumns];
  if constexpr (Format == WeightFormat::fp8) {
    // A power of two, which puts the largest between 128 and 256. No other scale is more exact.
    const float bounded = largest > kLeastRowRange ? largest : kLeastRowRange;
    const float factor = bit_cast<float>(bit_cast<uint32_t>(bounded) & 0x7f800000U) / 128;
    const float inverse = 1 / factor;
    for (int column = 0; column < kBlockColumns; ++column) {
      codes[column] = float_to_e4m3(values[column] * inverse);
    }
    row[block].words[0] = bit_cast<uint32_t>(1.0F);
    if (block == 0) {
      row.set_factor(factor);
    }
  } else {
    const uint16_t header = q8::header_for(largest);
    for (int first = 0; first < kBlockColumns; first += kGroupSize) {
      q8::encode(values + first, header, reinterpret_cast<int8_t*>(codes + first));
    }
    row[block].words[0] = header * 0x00010001U;
  }
  row[block].set_codes(0, codes);
  row[block].set_codes(1, codes + kGroupSize);
}

}  // namespace sloop
