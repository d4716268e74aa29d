#pragma once

// What every integer encoding is read into, and its way from there into a format.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "weights/formats/two_level.h"

namespace sloop {

// weight = scale_unit * scale_counts[run] * code + minimum_unit * minimum_counts[run], where the
// units are F16.
struct IntegerGroup {
  std::array<int8_t, kGroupSize> codes{};
  uint16_t scale_unit = 0;
  uint16_t minimum_unit = 0;
  std::array<int8_t, kRunsPerGroup> scale_counts{};
  std::array<int8_t, kRunsPerGroup> minimum_counts{};

  // weight = unit * (code - zero)
  void set_grid(uint16_t unit, int zero) {
    scale_unit = unit;
    minimum_unit = unit;
    scale_counts.fill(1);
    minimum_counts.fill(static_cast<int8_t>(-zero));
  }
};

// `values` may end inside the last groups.
void decode_groups(std::span<const IntegerGroup> groups, std::span<float> values);

// Writes whole blocks of groups as a packed row of q8, k4, k6 or k8, which must hold them.
void pack_groups(std::span<const IntegerGroup> groups, float factor, WeightFormat format,
                 std::byte* row);

}  // namespace sloop
