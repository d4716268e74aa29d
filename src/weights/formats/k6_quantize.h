#pragma once

// Rounds a block to k6, with a centred header. Host and device give the same bytes, as for q4.

#include "weights/formats/scalars.h"
#include "weights/formats/two_level.h"

namespace sloop::k6 {

SLOOP_HOST_DEVICE inline int nearest_within(float value, int least, int most) {
  const float place = value + (0.5F - static_cast<float>(least));
  const float above = place > 0.0F ? place : 0.0F;
  const auto span = static_cast<float>(most - least);
  return least + static_cast<int>(above < span ? above : span);
}

// Fills a run's codes for this scale, and returns their weighted squared error.
SLOOP_HOST_DEVICE inline float round_run(const float* values, const float* importance, float scale,
                                         uint8_t* codes) {
  constexpr int kCentre = two_level::kCentre;
  float error = 0;
  for (int index = 0; index < kRunColumns; ++index) {
    const int level = scale == 0 ? 0 : nearest_within(values[index] / scale, -kCentre, kCentre - 1);
    const float miss = fmaf(scale, static_cast<float>(level), -values[index]);
    error = fmaf(importance[index] * miss, miss, error);
    codes[index] = static_cast<uint8_t>(level + kCentre);
  }
  return error;
}

// Fills kBlockColumns codes and the two words of the header.
SLOOP_HOST_DEVICE inline void quantize(const float* values, const float* importance, uint8_t* codes,
                                       uint32_t* header) {
  constexpr int kReach = 3;  // Counts that are tried on each side of the first guess.
  constexpr int kMostGuess = 127 - kReach;
  float extremes[kRunsPerBlock] = {};
  float largest = 0;
  for (int index = 0; index < kBlockColumns; ++index) {
    float& extreme = extremes[index / kRunColumns];
    extreme = fabsf(values[index]) > fabsf(extreme) ? values[index] : extreme;
    largest = fabsf(extreme) > largest ? fabsf(extreme) : largest;
  }
  // One step up keeps the unit from being zero, or so small that a count overflows.
  const uint16_t nearest = float_to_f16(largest / (two_level::kCentre * kMostGuess));
  const auto unit_bits = static_cast<uint16_t>(nearest < 0x7bff ? nearest + 1 : nearest);
  const float unit = f16_to_float(unit_bits);

  header[0] = unit_bits | two_level::kCentred << 16;
  header[1] = 0;
  for (int run = 0; run < kRunsPerBlock; ++run) {
    const int first = run * kRunColumns;
    const auto round_with = [&](int count) {
      return round_run(values + first, importance + first, unit * static_cast<float>(count),
                       codes + first);
    };
    // The extreme value goes to the grid's longer end.
    const int guess =
        nearest_within(extremes[run] / (-two_level::kCentre * unit), -kMostGuess, kMostGuess);
    int best = guess;
    float least_error = INFINITY;
    for (int count = guess - kReach; count <= guess + kReach; ++count) {
      const float error = round_with(count);
      best = error < least_error ? count : best;
      least_error = error < least_error ? error : least_error;
    }
    round_with(best);
    header[1] |= uint32_t{static_cast<uint8_t>(best)} << 8 * run;
  }
}

}  // namespace sloop::k6
