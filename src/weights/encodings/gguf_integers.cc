// Each struct here is one block of a GGUF type, and read() gives one of its groups. Units are F16.

#include "weights/encodings/gguf_integers.h"

#include <array>

#include "base/error.h"
#include "weights/encodings/unaligned.h"
#include "weights/formats/scalars.h"

namespace sloop {
namespace {

template <size_t Count>
using Bytes = std::array<uint8_t, Count>;

// Sixteen bytes that hold a group's first half in their low nibbles and its second in their high.
void read_nibbles(const Bytes<16>& bytes, IntegerGroup& group) {
  for (int index = 0; index < 16; ++index) {
    group.codes[index] = static_cast<int8_t>(bytes[index] & 0xf);
    group.codes[index + 16] = static_cast<int8_t>(bytes[index] >> 4);
  }
}

// Adds a field of each of 32 bytes to the codes, as their bits from `place` up.
void add_field(const Bytes<kGroupSize>& bytes, int width, int field, int place,
               IntegerGroup& group) {
  using Lanes = std::array<uint64_t, kGroupSize / 8>;
  const auto fields = bit_cast<Lanes>(bytes);
  auto codes = bit_cast<Lanes>(group.codes);
  const uint64_t mask = 0x0101010101010101ULL * ((1U << width) - 1);
  for (size_t lane = 0; lane < codes.size(); ++lane) {
    codes[lane] |= (fields[lane] >> width * field & mask) << place;
  }
  group.codes = bit_cast<decltype(group.codes)>(codes);
}

void add_fifth_bits(const Bytes<4>& bits, IntegerGroup& group) {
  for (int index = 0; index < kGroupSize; ++index) {
    group.codes[index] =
        static_cast<int8_t>(group.codes[index] | (bits[index / 8] >> index % 8 & 1) << 4);
  }
}

void read_levels(const Bytes<16>& bytes, IntegerGroup& group) {
  static constexpr std::array<int8_t, 16> kLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                     1,    13,   25,  38,  53,  69,  89,  113};
  for (int index = 0; index < 16; ++index) {
    group.codes[index] = kLevels[bytes[index] & 0xf];
    group.codes[index + 16] = kLevels[bytes[index] >> 4];
  }
}

// weight = scale_unit * scale_count * code + minimum_unit * minimum_count, in both runs.
void set_grid(uint16_t scale_unit, int scale_count, uint16_t minimum_unit, int minimum_count,
              IntegerGroup& group) {
  group.scale_unit = scale_unit;
  group.minimum_unit = minimum_unit;
  group.scale_counts.fill(static_cast<int8_t>(scale_count));
  group.minimum_counts.fill(static_cast<int8_t>(minimum_count));
}

// weight = unit * count * (code - 32), with the counts already in `scale_counts`.
void centre_grid(uint16_t unit, IntegerGroup& group) {
  group.scale_unit = unit;
  group.minimum_unit = float_to_f16(-two_level::kCentre * f16_to_float(unit));
  group.minimum_counts = group.scale_counts;
}

struct Q8Zero {
  uint16_t unit;
  std::array<int8_t, kGroupSize> codes;

  void read(int /*index*/, IntegerGroup& group) const {
    group.codes = codes;
    group.set_grid(unit, 0);
  }
};

struct Q4Zero {
  uint16_t unit;
  Bytes<16> nibbles;

  void read(int /*index*/, IntegerGroup& group) const {
    read_nibbles(nibbles, group);
    group.set_grid(unit, 8);
  }
};

struct Q4One {
  uint16_t scale;
  uint16_t minimum;
  Bytes<16> nibbles;

  void read(int /*index*/, IntegerGroup& group) const {
    read_nibbles(nibbles, group);
    set_grid(scale, 1, minimum, 1, group);
  }
};

struct Q5Zero {
  uint16_t unit;
  Bytes<4> fifth_bits;
  Bytes<16> nibbles;

  void read(int /*index*/, IntegerGroup& group) const {
    read_nibbles(nibbles, group);
    add_fifth_bits(fifth_bits, group);
    group.set_grid(unit, 16);
  }
};

struct Q5One {
  uint16_t scale;
  uint16_t minimum;
  Bytes<4> fifth_bits;
  Bytes<16> nibbles;

  void read(int /*index*/, IntegerGroup& group) const {
    read_nibbles(nibbles, group);
    add_fifth_bits(fifth_bits, group);
    set_grid(scale, 1, minimum, 1, group);
  }
};

struct Q2K {
  Bytes<16> counts;  // For each run: the scale's in the low nibble, and the minimum's in the high.
  std::array<Bytes<kGroupSize>, 2> codes;
  uint16_t scale_unit;
  uint16_t minimum_unit;

  void read(int index, IntegerGroup& group) const {
    add_field(codes[index / 4], 2, index % 4, 0, group);
    group.scale_unit = scale_unit;
    group.minimum_unit = minimum_unit;
    for (int run = 0; run < kRunsPerGroup; ++run) {
      const int both = counts[kRunsPerGroup * index + run];
      group.scale_counts[run] = static_cast<int8_t>(both & 0xf);
      group.minimum_counts[run] = static_cast<int8_t>(-(both >> 4));
    }
  }
};

struct Q3K {
  Bytes<kGroupSize> third_bits;
  std::array<Bytes<kGroupSize>, 2> low_bits;
  Bytes<8> low_counts;
  Bytes<4> high_counts;
  uint16_t unit;

  void read(int index, IntegerGroup& group) const {
    add_field(low_bits[index / 4], 2, index % 4, 0, group);
    add_field(third_bits, 1, index, 2, group);
    for (int8_t& code : group.codes) {
      code = static_cast<int8_t>(code - 4 + two_level::kCentre);
    }
    for (int run = 0; run < kRunsPerGroup; ++run) {
      const int place = kRunsPerGroup * index + run;
      const int low = low_counts[place % 8] >> 4 * (place / 8) & 0xf;
      const int high = high_counts[place % 4] >> 2 * (place / 4) & 3;
      group.scale_counts[run] = static_cast<int8_t>((low | high << 4) - 32);
    }
    centre_grid(unit, group);
  }
};

// The grids of Q4_K and Q5_K. Counts have six bits; the last four groups' fill what is left over.
struct SixBitGrids {
  uint16_t scale_unit;
  uint16_t minimum_unit;
  Bytes<4> scales;
  Bytes<4> minimums;
  Bytes<4> low_nibbles;

  void read(int index, IntegerGroup& group) const {
    const int place = index % 4;
    const int scale =
        index < 4 ? scales[place] & 63 : (low_nibbles[place] & 0xf) | scales[place] >> 6 << 4;
    const int minimum =
        index < 4 ? minimums[place] & 63 : low_nibbles[place] >> 4 | minimums[place] >> 6 << 4;
    set_grid(scale_unit, scale, minimum_unit, -minimum, group);
  }
};

struct Q4K {
  SixBitGrids grids;
  std::array<Bytes<kGroupSize>, 4> nibbles;

  void read(int index, IntegerGroup& group) const {
    add_field(nibbles[index / 2], 4, index % 2, 0, group);
    grids.read(index, group);
  }
};

struct Q5K {
  SixBitGrids grids;
  Bytes<kGroupSize> fifth_bits;
  std::array<Bytes<kGroupSize>, 4> nibbles;

  void read(int index, IntegerGroup& group) const {
    add_field(nibbles[index / 2], 4, index % 2, 0, group);
    add_field(fifth_bits, 1, index, 4, group);
    grids.read(index, group);
  }
};

struct Q6K {
  std::array<Bytes<kGroupSize>, 4> nibbles;
  std::array<Bytes<kGroupSize>, 2> high_bits;
  std::array<std::array<int8_t, kRunsPerGroup>, 8> counts;
  uint16_t unit;

  void read(int index, IntegerGroup& group) const {
    add_field(nibbles[index / 4 * 2 + index % 2], 4, index % 4 / 2, 0, group);
    add_field(high_bits[index / 4], 2, index % 4, 4, group);
    group.scale_counts = counts[index];
    centre_grid(unit, group);
  }
};

struct Iq4Nl {
  uint16_t unit;
  Bytes<16> nibbles;

  void read(int /*index*/, IntegerGroup& group) const {
    read_levels(nibbles, group);
    group.set_grid(unit, 0);
  }
};

struct Iq4Xs {
  uint16_t unit;
  uint16_t high_counts;
  Bytes<4> low_counts;
  std::array<Bytes<16>, 8> nibbles;

  void read(int index, IntegerGroup& group) const {
    read_levels(nibbles[index], group);
    const int low = low_counts[index / 2] >> 4 * (index % 2) & 0xf;
    const int high = high_counts >> 2 * index & 3;
    set_grid(unit, (low | high << 4) - 32, 0, 0, group);
  }
};

template <typename Block>
void read_as(const BlockType& type, const std::byte* row, std::span<IntegerGroup> groups) {
  const size_t block_groups = type.columns / kGroupSize;
  for (size_t first = 0; first < groups.size(); first += block_groups, row += type.bytes) {
    const auto block = load_element<Block>(row);
    for (size_t index = 0; index < block_groups; ++index) {
      IntegerGroup group;
      block.read(static_cast<int>(index), group);
      groups[first + index] = group;
    }
  }
}

}  // namespace

void read_gguf_groups(const BlockType& type, const std::byte* row, std::span<IntegerGroup> groups) {
  switch (type.encoding) {
    case Encoding::q8_0:
      return read_as<Q8Zero>(type, row, groups);
    case Encoding::q4_0:
      return read_as<Q4Zero>(type, row, groups);
    case Encoding::q4_1:
      return read_as<Q4One>(type, row, groups);
    case Encoding::q5_0:
      return read_as<Q5Zero>(type, row, groups);
    case Encoding::q5_1:
      return read_as<Q5One>(type, row, groups);
    case Encoding::q2_k:
      return read_as<Q2K>(type, row, groups);
    case Encoding::q3_k:
      return read_as<Q3K>(type, row, groups);
    case Encoding::q4_k:
      return read_as<Q4K>(type, row, groups);
    case Encoding::q5_k:
      return read_as<Q5K>(type, row, groups);
    case Encoding::q6_k:
      return read_as<Q6K>(type, row, groups);
    case Encoding::iq4_nl:
      return read_as<Iq4Nl>(type, row, groups);
    case Encoding::iq4_xs:
      return read_as<Iq4Xs>(type, row, groups);
    default:
      fail("{} does not hold integers", type.name);
  }
}

}  // namespace sloop
