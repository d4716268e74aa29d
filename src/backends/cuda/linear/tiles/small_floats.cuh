#pragma once

// The tiles of fp4 and fp8. Put a small float's sign in a BF16's, and its other bits on either side
// of the BF16's point between exponent and mantissa: the result is the same number times a power of
// two, subnormals included. So no card needs an instruction for these types. The bits of fp4 are
// stored wherever the fewest shifts and masks bring them there.

#include "backends/cuda/linear/tiles/lane_tile.cuh"

namespace sloop::cuda {

// One word to a step. The product of a code and its scale is exact in BF16.
struct Fp4Tile : LaneTile<WeightFormat::fp4> {
  // A code comes out times 2^-126, and a scale times 2^81.
  static constexpr float kUnit = 0x1p45F;

  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    // A nibble for each bit of a code. The last pair has the places that the others leave.
    const int places = pair % 4 < 3 ? 0xf876 - 0x3333 * (pair % 4) : 0xdbae;
    return 32 * (pair / 4) + 16 * element + (places >> 4 * index & 0xf);
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    const uint32_t bytes = step % 2 == 0 ? headers[step / 2] << 4 : headers[step / 2] >> 4;
    const uint32_t scales = select_bits(0x0ff0 * kBoth, bytes, 0x6000 * kBoth);
    const uint32_t word = words[step];
    // Multiplying shifts the last pair's bits by three distances at once, and none of them meet.
    const uint32_t shifted[] = {word, word << 3, word << 6,
                                (word >> 8 & 0x6c * kBoth) * (1 + (1 << 5) + (1 << 10))};
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      pairs[pair] = scale_pair(shifted[pair] & 0x81c0 * kBoth, scales, pair % 2);
    }
  }
};

// A word is the four codes that one half has in a step, as the 8-bit tensor cores take them.
struct Fp8Tile : LaneTile<WeightFormat::fp8> {
  static constexpr float kUnit = 0x1p32F;

  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return 32 * (pair / 4 * 2 + pair % 2) + 16 * (pair / 2 % 2) + 8 * element + index;
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    constexpr float kFactor = 0x1p120F / kUnit;  // A code comes out times 2^-120.
    const uint32_t scales =
        pack_pair(__uint_as_float(headers[0]) * kFactor, __uint_as_float(headers[1]) * kFactor);
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      const uint32_t codes = __byte_perm(words[2 * step + pair % 2], 0, pair < 2 ? 0x4140 : 0x4342);
      const uint32_t bits = 16 * codes + 0x7800 * kBoth;  // A sign carries up to the top.
      pairs[pair] = scale_pair(bits & 0x87f0 * kBoth, scales, pair % 2);
    }
  }
};

}  // namespace sloop::cuda
