#include "weights/encodings/integer_group.h"

#include <algorithm>

#include "weights/formats/packed.h"

namespace sloop {
namespace {

uint32_t join_units(uint32_t first, uint32_t second) {
  return first | second << 16;
}

uint32_t join_counts(int first, int second, int third, int fourth) {
  const auto byte = [](int count) { return uint32_t{static_cast<uint8_t>(count)}; };
  return byte(first) | byte(second) << 8 | byte(third) << 16 | byte(fourth) << 24;
}

std::array<uint32_t, 2> k8_pair(const IntegerGroup& group) {
  return {join_units(group.scale_unit, group.minimum_unit),
          join_counts(group.scale_counts[0], group.minimum_counts[0], group.scale_counts[1],
                      group.minimum_counts[1])};
}

bool has_one_grid(const IntegerGroup& group) {
  return group.scale_counts[0] == group.scale_counts[1] &&
         group.minimum_counts[0] == group.minimum_counts[1];
}

// The header of k4 or k6, in whichever of its three ways fits these groups.
std::array<uint32_t, 2> block_pair(const IntegerGroup& first, const IntegerGroup& second) {
  if (!has_one_grid(first) || !has_one_grid(second) || first.scale_counts[0] < 0) {
    return {join_units(first.scale_unit, two_level::kCentred),
            join_counts(first.scale_counts[0], first.scale_counts[1], second.scale_counts[0],
                        second.scale_counts[1])};
  }
  const bool shared =
      first.scale_unit == second.scale_unit && first.minimum_unit == second.minimum_unit;
  // Negating the first group's unit and its counts marks a split header, and changes no weight.
  const int sign = shared ? 1 : -1;
  return {shared ? join_units(first.scale_unit, first.minimum_unit)
                 : join_units(first.scale_unit ^ kF16Sign, second.scale_unit),
          join_counts(sign * first.scale_counts[0], sign * first.minimum_counts[0],
                      second.scale_counts[0], second.minimum_counts[0])};
}

template <WeightFormat Format>
void pack_as(std::span<const IntegerGroup> groups, float factor, PackedRow<Format> row) {
  row.set_factor(factor);
  for (size_t index = 0; index < groups.size(); index += kGroupsPerBlock) {
    const IntegerGroup& first = groups[index];
    const IntegerGroup& second = groups[index + 1];
    PackedBlock<Format>& block = row[static_cast<int>(index / kGroupsPerBlock)];
    if constexpr (Format == WeightFormat::q8) {
      block.words[0] = join_units(first.scale_unit, second.scale_unit);
    } else if constexpr (Format == WeightFormat::k8) {
      std::ranges::copy(k8_pair(first), block.words);
      std::ranges::copy(k8_pair(second), block.words + 2);
    } else {
      std::ranges::copy(block_pair(first, second), block.words);
    }
    block.set_codes(0, first.codes.data());
    block.set_codes(1, second.codes.data());
  }
}

}  // namespace

void decode_groups(std::span<const IntegerGroup> groups, std::span<float> values) {
  for (size_t first = 0; first < values.size(); first += kRunColumns) {
    const IntegerGroup& group = groups[first / kGroupSize];
    const size_t run = first / kRunColumns % kRunsPerGroup;
    const float scale =
        f16_to_float(group.scale_unit) * static_cast<float>(group.scale_counts[run]);
    const float minimum =
        f16_to_float(group.minimum_unit) * static_cast<float>(group.minimum_counts[run]);
    const size_t count = std::min<size_t>(kRunColumns, values.size() - first);
    for (size_t index = 0; index < count; ++index) {
      values[first + index] =
          scale * static_cast<float>(group.codes[run * kRunColumns + index]) + minimum;
    }
  }
}

void pack_groups(std::span<const IntegerGroup> groups, float factor, WeightFormat format,
                 std::byte* row) {
  switch (format) {
    case WeightFormat::q8:
      return pack_as(groups, factor, PackedRow<WeightFormat::q8>(row));
    case WeightFormat::k4:
      return pack_as(groups, factor, PackedRow<WeightFormat::k4>(row));
    case WeightFormat::k6:
      return pack_as(groups, factor, PackedRow<WeightFormat::k6>(row));
    default:
      return pack_as(groups, factor, PackedRow<WeightFormat::k8>(row));
  }
}

}  // namespace sloop
