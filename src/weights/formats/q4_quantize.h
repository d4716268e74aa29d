#pragma once

// Rounds a group to q4 by trying grids around the one that spans its range, and keeping the one
// with the least weighted squared error. A column of great importance so ends up almost on a level.
//
// Host and device compile this same code. Every sum has one order, and no rounded product
// can be fused into a sum, so both give the same bytes.

#include "weights/formats.h"
#include "weights/formats/q4.h"

namespace sloop::q4 {

// The grids are 8 scales with 4 offsets each. Four times as many lower the error by 1 to 3%.
inline constexpr int kGrids = 32;
// As many as the widest vectors hold.
inline constexpr int kGridsAtOnce = 16;

// How many steps of 2^shift lie between two floats' bit patterns, rounded.
SLOOP_HOST_DEVICE inline int32_t steps_above(float value, uint32_t base_bits, int shift) {
  const int32_t distance = bit_cast<int32_t>(fabsf(value)) - static_cast<int32_t>(base_bits << 16);
  return (distance + (1 << (shift - 1))) >> shift;
}

SLOOP_HOST_DEVICE inline uint32_t within(int32_t steps, int32_t limit) {
  const int32_t above_zero = steps > 0 ? steps : 0;
  return static_cast<uint32_t>(above_zero < limit ? above_zero : limit);
}

// The header of one of the grids for values from `low` to `high`.
SLOOP_HOST_DEVICE inline uint16_t grid_header(int grid, float low, float high) {
  // With equal importance, the best grid is most often a little narrower than the range.
  constexpr float kStepsInRange = 15.4F;
  const int scale_change = grid / 4 - 2;
  const int offset_change = grid % 4 - 2 + (scale_change & 1);
  const int32_t scale_steps = steps_above((high - low) / kStepsInRange, kLeastScaleBits, 18);
  const auto header = static_cast<uint16_t>(within(scale_steps + scale_change, 1023) << 6);
  // This puts the grid's middle, code 7.5, at the middle of the range. Both products are exact.
  const float offset = 23.5F * scale(header) - 0.5F * (low + high);
  const int32_t offset_steps = steps_above(offset, offset_bits(header), 17);
  return static_cast<uint16_t>(header | within(offset_steps + offset_change, 63));
}

// In two roundings, since fmaf() is a slow call on a processor that lacks the instruction.
SLOOP_HOST_DEVICE inline float multiply_then_add(float left, float right, float addend) {
#ifdef __CUDA_ARCH__
  return __fadd_rn(__fmul_rn(left, right), addend);
#else
  return left * right + addend;
#endif
}

// The code that is nearest to a place on a grid. Comparing floats would stop GCC's vectoriser.
SLOOP_HOST_DEVICE inline int32_t nearest_code(float place) {
  constexpr float kWholeNumbers = 0x1.8p23F;  // Floats of this size count in units.
  constexpr int32_t kZeroBits = 0x4b400000;
  const auto bits = bit_cast<int32_t>(place + kWholeNumbers);
  const int32_t above_zero = bits > kZeroBits ? bits : kZeroBits;
  return (above_zero < kZeroBits + 15 ? above_zero : kZeroBits + 15) - kZeroBits;
}

// The loops over grids are innermost and have no branches, so that compilers vectorise them.
[[gnu::always_inline]] SLOOP_HOST_DEVICE inline void measure_grids(const float* values,
                                                                   const float* importance,
                                                                   int first_grid, float low,
                                                                   float high, float* errors) {
  float scales[kGridsAtOnce];
  float inverses[kGridsAtOnce];
  float zero_places[kGridsAtOnce];
  float sums[kGridsAtOnce] = {};
  for (int grid = 0; grid < kGridsAtOnce; ++grid) {
    const uint16_t header = grid_header(first_grid + grid, low, high);
    scales[grid] = scale(header);
    inverses[grid] = 1.0F / scales[grid];
    zero_places[grid] = -minimum(header) * inverses[grid];
  }
  for (int index = 0; index < kGroupSize; ++index) {
    const float value = values[index];
    const float cost = importance[index];
    for (int grid = 0; grid < kGridsAtOnce; ++grid) {
      const float place = multiply_then_add(value, inverses[grid], zero_places[grid]);
      const float miss = place - static_cast<float>(nearest_code(place));
      sums[grid] = multiply_then_add(cost * miss, miss, sums[grid]);
    }
  }
  for (int grid = 0; grid < kGridsAtOnce; ++grid) {
    errors[grid] = sums[grid] * scales[grid] * scales[grid];
  }
}

// Fills kGroupSize codes, one to a byte, and returns the header.
[[gnu::always_inline]] SLOOP_HOST_DEVICE inline uint16_t quantize(const float* values,
                                                                  const float* importance,
                                                                  uint8_t* codes) {
  float low = 0;
  float high = 0;
  for (int index = 0; index < kGroupSize; ++index) {
    low = values[index] < low ? values[index] : low;
    high = values[index] > high ? values[index] : high;
  }

  int best = 0;
  float least_error = INFINITY;
  for (int first = 0; first < kGrids; first += kGridsAtOnce) {
    float errors[kGridsAtOnce];
    measure_grids(values, importance, first, low, high, errors);
    for (int grid = 0; grid < kGridsAtOnce; ++grid) {
      best = errors[grid] < least_error ? first + grid : best;
      least_error = errors[grid] < least_error ? errors[grid] : least_error;
    }
  }
  // The minimum of header 0 is exactly zero.
  const uint16_t header = low == high ? 0 : grid_header(best, low, high);

  const float inverse = 1.0F / scale(header);
  const float zero_place = -minimum(header) * inverse;
  uint8_t
      nearest[kGroupSize];  // A store to `codes` could change `values`, for all a compiler knows.
  for (int index = 0; index < kGroupSize; ++index) {
    nearest[index] =
        static_cast<uint8_t>(nearest_code(multiply_then_add(values[index], inverse, zero_place)));
  }
  memcpy(codes, nearest, sizeof(nearest));
  return header;
}

}  // namespace sloop::q4
