#pragma once

// The resident weight formats and their quantisers. Host and device compile this same code, and
// no expression here holds a rounded product that a compiler could fuse into a sum, so both give
// the same bytes. Each back end arranges the codes in its own layout.

#include <cmath>
#include <cstdint>

#include "base/numeric.h"

namespace sloop {

enum class WeightFormat : uint8_t { q4, q8, bf16 };

// Consecutive weights of one row that share a scale. A row's last group is padded with zeros.
inline constexpr int kGroupSize = 32;

constexpr double bits_per_weight(WeightFormat format) {
  constexpr double kHeaderBits = 16.0 / kGroupSize;
  if (format == WeightFormat::bf16) {
    return 16;
  }
  return (format == WeightFormat::q4 ? 4 : 8) + kHeaderBits;
}

// q4: weight = scale * code + minimum, with codes 0..15.
//
// A group's 16-bit header holds both numbers, as the bits of two BF16 values:
//   bits 6..15  the scale: five exponent and five mantissa bits, from 2^-24 to below 2^8;
//   bits 0..5   the offset, 16 * scale - minimum, as its distance in BF16 steps from 16 * scale.
// Both come out with a few integer instructions, and the minimum is exact in BF16.
namespace q4 {

inline constexpr uint32_t kLeastScaleBits = (127 - 24) << 7;
inline constexpr uint32_t kTimesSixteenBits = 4 << 7;

SLOOP_HOST_DEVICE constexpr uint16_t scale_bits(uint16_t header) {
  return static_cast<uint16_t>(((header & 0xffc0U) >> 4) + kLeastScaleBits);
}

SLOOP_HOST_DEVICE constexpr uint16_t offset_bits(uint16_t header) {
  return static_cast<uint16_t>(scale_bits(header) + kTimesSixteenBits + ((header & 0x3fU) << 1));
}

SLOOP_HOST_DEVICE inline float scale(uint16_t header) {
  return bf16_to_float(scale_bits(header));
}

SLOOP_HOST_DEVICE inline float minimum(uint16_t header) {
  return fmaf(16.0F, scale(header), -bf16_to_float(offset_bits(header)));
}

SLOOP_HOST_DEVICE inline float decode(uint16_t header, uint8_t code) {
  return fmaf(scale(header), static_cast<float>(code), minimum(header));
}

// How many steps of 2^shift lie between two floats' bit patterns, rounded and kept in 0..limit.
SLOOP_HOST_DEVICE inline uint32_t steps_above(float value, uint16_t base_bits, int shift,
                                              int32_t limit) {
  const int32_t distance = bit_cast<int32_t>(fabsf(value)) - (int32_t{base_bits} << 16);
  const int32_t steps = (distance + (1 << (shift - 1))) >> shift;
  return static_cast<uint32_t>(steps < 0 ? 0 : (steps < limit ? steps : limit));
}

// Fills kGroupSize codes, one to a byte, and returns the header.
SLOOP_HOST_DEVICE inline uint16_t quantize(const float* values, uint8_t* codes) {
  float low = 0;
  float high = 0;
  for (int index = 0; index < kGroupSize; ++index) {
    low = values[index] < low ? values[index] : low;
    high = values[index] > high ? values[index] : high;
  }
  // A grid a little narrower than the range clips two values slightly and serves thirty better.
  constexpr float kStepsInRange = 15.4F;
  auto header = static_cast<uint16_t>(
      steps_above((high - low) / kStepsInRange, kLeastScaleBits, 18, 1023) << 6);
  // The grid's middle, code 7.5, goes to the middle of the range.
  const float offset = fmaf(-0.5F, low + high, 23.5F * scale(header));
  header |= static_cast<uint16_t>(steps_above(offset, offset_bits(header), 17, 63));
  if (low == high) {
    header = 0;  // Its minimum is exactly zero.
  }

  const float inverse = 1.0F / scale(header);
  const float least = minimum(header);
  for (int index = 0; index < kGroupSize; ++index) {
    const float place = fmaf(values[index] - least, inverse, 0.5F);
    const float above_zero = place > 0.0F ? place : 0.0F;
    codes[index] = static_cast<uint8_t>(above_zero < 15.0F ? above_zero : 15.0F);
  }
  return header;
}

}  // namespace q4

// q8: weight = scale * code, with codes -127..127. The header is the scale as an F16.
namespace q8 {

SLOOP_HOST_DEVICE inline float decode(uint16_t header, int8_t code) {
  return f16_to_float(header) * static_cast<float>(code);
}

// Fills kGroupSize codes and returns the header.
SLOOP_HOST_DEVICE inline uint16_t quantize(const float* values, int8_t* codes) {
  float largest = 0;
  for (int index = 0; index < kGroupSize; ++index) {
    largest = fabsf(values[index]) > largest ? fabsf(values[index]) : largest;
  }
  // The scale rounds up to an F16 that is neither zero nor infinite, so that no weight clips.
  const uint32_t bits = (bit_cast<uint32_t>(largest / 127.0F * 0x1p-112F) + 0x1fffU) >> 13;
  const auto header = static_cast<uint16_t>(bits < 1 ? 1 : (bits < 0x7bffU ? bits : 0x7bffU));

  const float inverse = 1.0F / f16_to_float(header);
  for (int index = 0; index < kGroupSize; ++index) {
    const float place = fmaf(values[index], inverse, 128.5F);
    const float above_least = place > 1.0F ? place : 1.0F;
    const auto biased = static_cast<int>(above_least < 255.0F ? above_least : 255.0F);
    codes[index] = static_cast<int8_t>(biased - 128);
  }
  return header;
}

}  // namespace q8

}  // namespace sloop
