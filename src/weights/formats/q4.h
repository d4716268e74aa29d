#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"

// q4: weight = scale * code + minimum, with codes 0..15.
//
// A group's 16-bit header holds both numbers, as the bits of two BF16 values:
//   bits 6..15  the scale: five exponent and five mantissa bits, from 2^-24 to below 2^8;
//   bits 0..5   the offset, 16 * scale - minimum, as its distance in BF16 steps from 16 * scale.
// Both come out with a few integer instructions, and the minimum is exact in BF16.
namespace sloop::q4 {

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
  return 16.0F * scale(header) - bf16_to_float(offset_bits(header));  // Exact, fused or not.
}

SLOOP_HOST_DEVICE inline float decode(uint16_t header, uint8_t code) {
  return fmaf(scale(header), static_cast<float>(code), minimum(header));
}

}  // namespace sloop::q4
