#pragma once

// k4, k6 and k8: weight = scale * code + minimum, where the scale and the minimum are each an F16
// "unit" times a signed byte, its "count". Both products are exact in a float.
//
// A header is made of pairs of words: two units, then four counts, from the low bits up.
//
// k8 has codes -128..127 and a pair for each group. Its units are those of the scale and of the
// minimum, and its counts are a scale's and a minimum's for each run of the group.
//
// k4 and k6 have unsigned codes and one pair for the whole block, which is read in one of three
// ways. Checkpoints spend their bits differently, and this lets one kernel serve them all.
//   shared   As in k8, with groups in the place of runs. (Q4_K, Q5_K)
//   split    The same counts, but each group has one unit for both. Marked by a negative first
//            count. (Q4_0, Q5_0, and the integers of AWQ, GPTQ and compressed-tensors)
//   centred  k6 only. The counts are the four runs' scales in the first unit, and code 32 is zero.
//            Marked by kCentred in the place of the second unit. (Q6_K, Q3_K)

#include <cmath>
#include <cstdint>

#include "base/numeric.h"
#include "weights/formats.h"

namespace sloop {

// Consecutive weights of a row: the fewest that any format gives a scale of their own.
inline constexpr int kRunColumns = 16;
inline constexpr int kRunsPerGroup = kGroupSize / kRunColumns;
inline constexpr int kRunsPerBlock = kBlockColumns / kRunColumns;

namespace two_level {

inline constexpr uint32_t kSplitBit = 0x80;
inline constexpr uint32_t kCentred = 0xffff;
inline constexpr int kCentre = 32;

struct Grid {
  float scale;
  float minimum;

  [[nodiscard]] SLOOP_HOST_DEVICE float at(int code) const {
    return fmaf(scale, static_cast<float>(code), minimum);
  }
};

// Unit `unit` times count `count`.
SLOOP_HOST_DEVICE inline float product(const uint32_t* pair, int unit, int count) {
  const auto bits = static_cast<uint16_t>(pair[0] >> 16 * unit);
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
#else
  const float value = f16_to_float(bits);
#endif
  return value * static_cast<float>(static_cast<int8_t>(pair[1] >> 8 * count));
}

// Which unit goes with a count of a shared or a split header.
SLOOP_HOST_DEVICE inline int unit_of(const uint32_t* header, int count) {
  return (header[1] & kSplitBit) != 0 ? count / 2 : count % 2;
}

SLOOP_HOST_DEVICE inline Grid k4_grid(const uint32_t* header, int run) {
  const int first = run / kRunsPerGroup * 2;
  return {product(header, unit_of(header, first), first),
          product(header, unit_of(header, first + 1), first + 1)};
}

SLOOP_HOST_DEVICE inline Grid k6_grid(const uint32_t* header, int run) {
  const bool centred = header[0] >> 16 == kCentred;
  const int first = run / kRunsPerGroup * 2;
  const float scale = product(header, centred ? 0 : unit_of(header, first), centred ? run : first);
  const float minimum = product(header, unit_of(header, first + 1), first + 1);
  return {scale, centred ? -kCentre * scale : minimum};
}

// `pair` is that of the run's group.
SLOOP_HOST_DEVICE inline Grid k8_grid(const uint32_t* pair, int run) {
  const int first = run % kRunsPerGroup * 2;
  return {product(pair, 0, first), product(pair, 1, first + 1)};
}

}  // namespace two_level
}  // namespace sloop
