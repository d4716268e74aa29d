#pragma once

// The small floating-point types that quantised weights are made of.

#include <cmath>
#include <cstdint>

#include "base/numeric.h"

namespace sloop {

inline constexpr uint16_t kF16Sign = 0x8000;
inline constexpr uint16_t kF16One = 0x3c00;

// Rounds to nearest, ties to even, and stops at the largest finite value.
SLOOP_HOST_DEVICE inline uint16_t float_to_f16(float value) {
  const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & kF16Sign;
  const float magnitude = fabsf(value) < 65504.0F ? fabsf(value) : 65504.0F;
  if (magnitude < 0x1p-14F) {
    // Floats just above one half are as far apart as subnormal F16s.
    return static_cast<uint16_t>(sign | (bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ffU));
  }
  const uint32_t bits = bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return static_cast<uint16_t>(sign | (bits + 0xfffU + (bits >> 13 & 1U)) >> 13);
}

// The two codes that mean NaN read as 480 and -480.
SLOOP_HOST_DEVICE inline float e4m3_to_float(uint32_t code) {
  return f16_to_float(static_cast<uint16_t>((code & 0x80U) << 8 | (code & 0x7fU) << 7)) * 0x1p8F;
}

// A sign in bit 3, and one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
SLOOP_HOST_DEVICE inline float e2m1_to_float(uint32_t code) {
  constexpr uint32_t kHalves = 0xc8643210;
  const auto halves = static_cast<float>(kHalves >> 4 * (code & 7U) & 0xfU);
  return halves * ((code & 8U) != 0 ? -0.5F : 0.5F);
}

}  // namespace sloop
