#pragma once

// How each format's blocks are read. layout.h says how they lie, and weights/formats what they
// mean.

#include <array>
#include <type_traits>

#include "backends/cpu/kernels/panel.h"
#include "weights/formats/packed.h"

SLOOP_BEGIN_KERNELS

// These formats are stored step by step, and multiplied as floats.
constexpr bool has_float_steps(WeightFormat format) {
  return is_plain(format) || format == WeightFormat::fp8;
}

template <WeightFormat Format>
using PanelOf =
    std::conditional_t<shape_of(Format).code_bits == 16,
                       std::conditional_t<Format == WeightFormat::f16, F16Panel, Bf16Panel>,
                       std::conditional_t<Format == WeightFormat::f32, F32Panel, Fp8Panel>>;

// In bytes from the start of a block.
constexpr size_t fp8_scale_offset(int tile) {
  return size_t{kBlockColumns} * kPanelWidth + tile * sizeof(float);
}

// The rest are multiplied as integers. This is one tile's share of a block: its rows' PackedBlocks.
struct TileWords {
  const std::byte* data;

  SLOOP_INLINE Words operator[](ptrdiff_t word) const {
    return load<Words>(data + word * kVectorBytes);
  }
};

// A Decoder's unpack() gives a Tile for one group, and its dot() multiplies one grid's codes.
template <WeightFormat Format>
struct Decoder;

// Each of a group's `Grids` equal parts has a scale and a minimum of its own.
template <WeightFormat Format, int Grids>
struct DecoderBase {
  static constexpr int kGrids = Grids;
  static constexpr int kGridSteps = kGroupSize / 4 / Grids;
  static constexpr bool kHasMinimums = true;
  static constexpr int kHeaderWords = shape_of(Format).header_words;
  static constexpr int kTileBytes = packed_block_words(Format) * kVectorBytes;

  // weight = scale * code + minimum. A lane of `codes` holds four columns.
  struct Tile {
    std::array<Words, kGroupSize / 4> codes;
    std::array<Floats, Grids> scales;
    std::array<Floats, Grids> minimums;
  };

  SLOOP_INLINE static void read_nibbles(TileWords words, int group, Tile& tile) {
    for (int word = 0; word < 4; ++word) {
      const Words both = words[kHeaderWords + 4 * group + word];
      tile.codes[word] = both & 0x0f0f0f0fU;
      tile.codes[word + 4] = both >> 4 & 0x0f0f0f0fU;
    }
  }

  SLOOP_INLINE static void read_bytes(TileWords words, int group, Tile& tile) {
    for (int word = 0; word < 8; ++word) {
      tile.codes[word] = words[kHeaderWords + 8 * group + word] ^ kByteBias * 0x01010101U;
    }
  }

  SLOOP_INLINE static Ints dot(const Words* codes, const int8_t* input) {
    if constexpr (shape_of(Format).code_bits == 8) {
      return dot_bytes<kGridSteps>(codes, input);
    } else if constexpr (shape_of(Format).code_bits == 6) {
      return dot_small<2>(codes, input) + dot_small<2>(codes + 2, input + 8);
    } else {
      return dot_small<kGridSteps>(codes, input);
    }
  }
};

// Field `index` of each lane, from the low bits, with its sign extended.
template <int Bits>
SLOOP_INLINE Ints signed_field(Words words, int index) {
  return reinterpret_cast<Ints>(words << (32 - Bits * (index + 1))) >> (32 - Bits);
}

SLOOP_INLINE Floats f16_field(Words words, int index) {
  return widen_f16(signed_field<16>(words, index));
}

SLOOP_INLINE Floats count_field(Words words, int index) {
  return to_floats(signed_field<8>(words, index));
}

// A count of a shared or a split header, times its unit.
SLOOP_INLINE Floats two_level_product(TileWords words, int count) {
  const Ints split = (words[1] & two_level::kSplitBit) != 0;
  const Floats unit = split ? f16_field(words[0], count / 2) : f16_field(words[0], count % 2);
  return unit * count_field(words[1], count);
}

template <>
struct Decoder<WeightFormat::q4> : DecoderBase<WeightFormat::q4, 1> {
  SLOOP_INLINE static Tile unpack(TileWords words, int group) {
    Tile tile;
    read_nibbles(words, group, tile);
    // q4::scale() and q4::minimum(), on both halves of each lane at once.
    constexpr uint32_t kBoth = 0x10001;
    const Words scale_bits = ((words[0] & 0xffc0 * kBoth) >> 4) + q4::kLeastScaleBits * kBoth;
    const Words offset_bits =
        scale_bits + q4::kTimesSixteenBits * kBoth + ((words[0] & 0x3f * kBoth) << 1);
    tile.scales[0] = widen_bf16(scale_bits, group);
    tile.minimums[0] = multiply_add(broadcast(16), tile.scales[0], -widen_bf16(offset_bits, group));
    return tile;
  }
};

template <>
struct Decoder<WeightFormat::q8> : DecoderBase<WeightFormat::q8, 1> {
  static constexpr bool kHasMinimums = kByteBias != 0;

  SLOOP_INLINE static Tile unpack(TileWords words, int group) {
    Tile tile;
    read_bytes(words, group, tile);
    tile.scales[0] = f16_field(words[0], group);
    tile.minimums[0] = tile.scales[0] * float{-kByteBias};
    return tile;
  }
};

template <>
struct Decoder<WeightFormat::k4> : DecoderBase<WeightFormat::k4, 1> {
  SLOOP_INLINE static Tile unpack(TileWords words, int group) {
    Tile tile;
    read_nibbles(words, group, tile);
    tile.scales[0] = two_level_product(words, 2 * group);
    tile.minimums[0] = two_level_product(words, 2 * group + 1);
    return tile;
  }
};

template <>
struct Decoder<WeightFormat::k6> : DecoderBase<WeightFormat::k6, kRunsPerGroup> {
  SLOOP_INLINE static Tile unpack(TileWords words, int group) {
    Tile tile;
    read_nibbles(words, group, tile);
    for (int step = 0; step < 8; ++step) {
      const Words high = words[kHeaderWords + 8 + 2 * group + step % 2];
      const int place = 2 * (step / 2);
      tile.codes[step] |= (place <= 4 ? high << (4 - place) : high >> (place - 4)) & 0x30303030U;
    }
    const Ints centred = words[0] >> 16 == two_level::kCentred;
    for (int run = 0; run < kRunsPerGroup; ++run) {
      const Floats own = f16_field(words[0], 0) * count_field(words[1], 2 * group + run);
      tile.scales[run] = centred ? own : two_level_product(words, 2 * group);
      tile.minimums[run] =
          centred ? own * float{-two_level::kCentre} : two_level_product(words, 2 * group + 1);
    }
    return tile;
  }
};

template <>
struct Decoder<WeightFormat::k8> : DecoderBase<WeightFormat::k8, kRunsPerGroup> {
  SLOOP_INLINE static Tile unpack(TileWords words, ptrdiff_t group) {
    Tile tile;
    read_bytes(words, static_cast<int>(group), tile);
    const Words units = words[2 * group];
    const Words counts = words[2 * group + 1];
    for (int run = 0; run < kRunsPerGroup; ++run) {
      tile.scales[run] = f16_field(units, 0) * count_field(counts, 2 * run);
      tile.minimums[run] = f16_field(units, 1) * count_field(counts, 2 * run + 1);
      if constexpr (kByteBias != 0) {
        tile.minimums[run] -= tile.scales[run] * float{kByteBias};
      }
    }
    return tile;
  }
};

// A code becomes the number of halves by which its value lies above -6.
template <>
struct Decoder<WeightFormat::fp4> : DecoderBase<WeightFormat::fp4, kRunsPerGroup> {
  SLOOP_INLINE static Tile unpack(TileWords words, int group) {
    static constexpr std::array<uint8_t, 16> kHalves = {12, 13, 14, 15, 16, 18, 20, 24,
                                                        12, 11, 10, 9,  8,  6,  4,  0};
    Tile tile;
    read_nibbles(words, group, tile);
    for (Words& codes : tile.codes) {
      codes = look_up_bytes(codes, kHalves);
    }
    for (int run = 0; run < kRunsPerGroup; ++run) {
      const Words byte = words[0] >> 8 * (2 * group + run) & 0xffU;
      const auto scale =
          reinterpret_cast<Floats>((byte << fp4::kScaleShift) + fp4::kLeastScaleBits);
      tile.scales[run] = scale * 0.5F;
      tile.minimums[run] = scale * -6.0F;
    }
    return tile;
  }
};

SLOOP_END_KERNELS
