#pragma once

// Host and device compile this same code, and no expression here holds a rounded product that a
// compiler could fuse into a sum, so both give the same bytes.

#include "weights/formats.h"
#include "weights/formats/q4.h"

namespace sloop::q4 {

// How many steps of 2^shift lie between two floats' bit patterns, rounded and kept in 0..limit.
SLOOP_HOST_DEVICE inline uint32_t steps_above(float value, uint16_t base_bits, int shift,
                                              int32_t limit) {
  const int32_t distance = bit_cast<int32_t>(fabsf(value)) - (int32_t{base_bits} << 16);
  const int32_t steps = (distance + (1 << (shift - 1))) >> shift;
  return static_cast<uint32_t>(steps < 0 ? 0 : (steps < limit ? steps : limit));
}

// Fills kGroupSize codes, one to a byte, and returns the header.
SLOOP_HOST_DEVICE inline uint16_t quantize(const float* values, const float* /*importance*/,
                                           uint8_t* codes) {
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

}  // namespace sloop::q4
