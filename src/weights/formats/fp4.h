#pragma once

// fp4: weight = scale * code, with E2M1 codes.
//
// A block's header has a byte for each run of 16 columns: a positive scale of five exponent and
// three mantissa bits, from 2^-16 to below 2^16. That covers NVFP4's E4M3 scales and 32 of MXFP4's
// powers of two. It has no zero and no subnormals, so a shift and a mask make a float of it.

#include <cstdint>

#include "base/numeric.h"

namespace sloop::fp4 {

inline constexpr int kLeastExponent = -16;
inline constexpr int kMostExponent = 15;
inline constexpr int kScaleShift = 20;  // From a scale's byte to a float's bits.
inline constexpr uint32_t kLeastScaleBits = (127 + kLeastExponent) << 23;

SLOOP_HOST_DEVICE inline float scale(uint32_t header, int run) {
  return bit_cast<float>(((header >> 8 * run & 0xffU) << kScaleShift) + kLeastScaleBits);
}

// For a value that a scale can hold.
inline uint32_t scale_byte(float value) {
  return (bit_cast<uint32_t>(value) - kLeastScaleBits) >> kScaleShift;
}

}  // namespace sloop::fp4
