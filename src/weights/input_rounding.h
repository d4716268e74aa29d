#pragma once

#include <cstdint>

namespace sloop {

// What the tensor cores multiply. `bf16` is the back end's activation type, whatever that is.
enum class Precision : uint8_t { bf16, fp8, int8 };

inline constexpr int kMostRoundedColumns = 1 << 15;

// How the prompt rows that a matrix multiplies are rounded, after their norm: to the nearest E4M3
// value or integer from -127 to 127, times a scale. Larger values saturate.
//
// The weights then need one scale for each whole row, as formats/whole_rows.h makes them: the
// format is fp8 for Precision::fp8 and q8 for Precision::int8. A q4 matrix may have Precision::fp8
// too. Each weight is then rounded to E4M3, times a power of two, whenever the input is.
struct InputRounding {
  Precision precision = Precision::bf16;
  // 0, as INT8 must have it: each row has its own, which gives its largest value the largest code.
  float scale = 0;
  // A Linear of fewer rows is not rounded. Anything but 0 gives up batch invariance.
  int least_rows = 0;
  // Null, or a float in back-end memory that is raised to each row's largest magnitude. It needs
  // FP8 with a scale of 0, and becomes NaN if a row holds one.
  float* largest_seen = nullptr;
};

}  // namespace sloop
