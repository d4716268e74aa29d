#pragma once

// The tiles of k4, k6 and k8. Their headers take many instructions to read, so the four lanes that
// hold the same rows each read a quarter, and pass it round. Scales and minimums are rounded to
// BF16 on the way.

#include "backends/cuda/linear/tiles/lane_tile.cuh"

namespace sloop::cuda {

// What lane `source`, 0..3, of this lane's four has. Not volatile, so that steps can share a call.
__device__ __forceinline__ uint32_t from_lane(uint32_t value, int source) {
  uint32_t result;
  asm("shfl.sync.idx.b32 %0, %1, %2, 0x1c1f, 0xffffffff;" : "=r"(result) : "r"(value), "r"(source));
  return result;
}

template <WeightFormat Format>
struct TwoLevelTile : LaneTile<Format> {
  static constexpr float kUnit = 0x1p32F;

 protected:
  static constexpr float kMinimumFactor = 1 / kUnit;
  static constexpr float kScaleFactor = 0x1p101F;  // Undoes kLinearExponent too.

  // Lane t of four reads the grid of step t, for both halves.
  template <typename Read>
  __device__ uint2 step_grids(int step, float scale_factor, Read read) const {
    const two_level::Grid low = read(this->headers, lane_index() % 4);
    const two_level::Grid high = read(this->headers + 2, lane_index() % 4);
    return {
        from_lane(pack_pair(low.scale * scale_factor, high.scale * scale_factor), step),
        from_lane(pack_pair(low.minimum * kMinimumFactor, high.minimum * kMinimumFactor), step)};
  }
};

struct K4Tile : TwoLevelTile<WeightFormat::k4> {
  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return nibble_bit(pair, element, index);
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    // Lane t of four takes count t: the first group's scale and minimum, then the second's.
    const int count = lane_index() % 4;
    const auto product = [count](const uint32_t* header, float scale_factor) {
      return two_level::product(header, two_level::unit_of(header, count), count) *
             (count % 2 == 0 ? scale_factor : kMinimumFactor);
    };
    const uint32_t own =
        pack_pair(product(headers, kScaleFactor), product(headers + 2, kScaleFactor / 16));
    decode_nibbles(words[step], from_lane(own, step / 2 * 2), from_lane(own, step / 2 * 2 + 1),
                   pairs);
  }
};

// Three words for eight pairs. Each byte has a code in its low six bits, and the top two bits of
// the three words together make up the last two pairs.
struct K6Tile : TwoLevelTile<WeightFormat::k6> {
  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    const int byte = 32 * 3 * (pair / 8) + 16 * element + 8 * (pair % 2);
    return pair % 8 < 6 ? byte + 32 * (pair % 8 / 2) + index
                        : byte + 32 * (index / 2) + 6 + index % 2;
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    const uint2 grids = step_grids(step, kScaleFactor, [](const uint32_t* header, int run) {
      return two_level::k6_grid(header, run);
    });
    const uint32_t* three = words + 3 * (step / 2);
    const uint32_t tops = select_bits(
        0x0f0f0f0f, select_bits(0x03030303, three[0] >> 6, three[1] >> 4), three[2] >> 2);
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      const int index = 2 * (step % 2) + pair / 2;
      const uint32_t word = index < 3 ? three[index] : tops;
      pairs[pair] = place_pair(word >> 8 * (pair % 2) & 0x3f * kBoth, grids.x, grids.y, pair % 2);
    }
  }
};

// Two pairs to a word, interleaved. A byte holds its code plus 128.
struct K8Tile : TwoLevelTile<WeightFormat::k8> {
  static constexpr uint32_t kCodeFlip = 0x80;

  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return 32 * (pair / 2) + 16 * element + 8 * (pair % 2) + index;
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    const uint2 grids = step_grids(step, 64 / kUnit, [](const uint32_t* header, int run) {
      return two_level::k8_grid(header, run);
    });
    constexpr uint32_t kLargestPower = 0x7f00 * kBoth;  // 2^127
    constexpr uint32_t kMinusTwo = 0xc000 * kBoth;
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      const uint32_t biased =
          __byte_perm(words[2 * step + pair / 2], 0, pair % 2 == 0 ? 0x4240 : 0x4341);
      // The bias goes exactly, ahead of the scale. That leaves the code divided by 64.
      const uint32_t codes = place_pair(biased, kLargestPower, kMinusTwo, 0);
      pairs[pair] = place_pair(codes, grids.x, grids.y, pair % 2);
    }
  }
};

}  // namespace sloop::cuda
