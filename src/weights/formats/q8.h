#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"
#include "weights/formats.h"

// q8: weight = scale * code, with codes -127..127. The header is the scale as an F16.
namespace sloop::q8 {

SLOOP_HOST_DEVICE inline float decode(uint16_t header, int8_t code) {
  return f16_to_float(header) * static_cast<float>(code);
}

// The scale rounds up to an F16 that is neither zero nor infinite, so that no weight clips.
SLOOP_HOST_DEVICE inline uint16_t header_for(float largest) {
  const uint32_t bits = (bit_cast<uint32_t>(largest / 127.0F * 0x1p-112F) + 0x1fffU) >> 13;
  return static_cast<uint16_t>(bits < 1 ? 1 : (bits < 0x7bffU ? bits : 0x7bffU));
}

// Fills kGroupSize codes.
SLOOP_HOST_DEVICE inline void encode(const float* values, uint16_t header, int8_t* codes) {
  const float inverse = 1.0F / f16_to_float(header);
  for (int index = 0; index < kGroupSize; ++index) {
    const float place = fmaf(values[index], inverse, 128.5F);
    const float above_least = place > 1.0F ? place : 1.0F;
    const auto biased = static_cast<int>(above_least < 255.0F ? above_least : 255.0F);
    codes[index] = static_cast<int8_t>(biased - 128);
  }
}

// Fills them, and returns the header that suits the group.
SLOOP_HOST_DEVICE inline uint16_t quantize(const float* values, int8_t* codes) {
  float largest = 0;
  for (int index = 0; index < kGroupSize; ++index) {
    largest = fabsf(values[index]) > largest ? fabsf(values[index]) : largest;
  }
  const uint16_t header = header_for(largest);
  encode(values, header, codes);
  return header;
}

}  // namespace sloop::q8
