#pragma once

// The tiles of q4, q8 and bf16.

#include "backends/cuda/linear/tiles/lane_tile.cuh"

namespace sloop::cuda {

struct Q4Tile : LaneTile<WeightFormat::q4> {
  static constexpr int kUnitExponent = 16;
  static constexpr float kUnit = 1 << kUnitExponent;

  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return nibble_bit(pair, element, index);
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    // q4::minimum() and q4::scale() for both halves at once. A BF16's exponent starts at bit 7.
    constexpr uint32_t kLeast = q4::kLeastScaleBits + q4::kTimesSixteenBits - (kUnitExponent << 7);
    const uint32_t both = headers[step / 2];
    const uint32_t sixteen_scales = ((both & 0xffc0 * kBoth) >> 4) + kLeast * kBoth;
    const uint32_t offsets = sixteen_scales + 2 * (both & 0x3f * kBoth);
    const auto minimums =
        __hsub2(bit_cast<__nv_bfloat162>(sixteen_scales), bit_cast<__nv_bfloat162>(offsets));
    const uint32_t scales =
        sixteen_scales + ((kLinearExponent - 4) << 7) + ((kLinearExponent - 8) << 23);
    decode_nibbles(words[step], scales, bit_cast<uint32_t>(minimums), pairs);
  }
};

// Two pairs to a word. A byte holds its code plus 128.
struct Q8Tile : LaneTile<WeightFormat::q8> {
  static constexpr uint32_t kCodeFlip = 0x80;

  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return 16 * pair + 8 * element + index;
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
    const float2 scales = __half22float2(bit_cast<__half2>(headers[step / 2]));
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      const float scale = pair % 2 == 0 ? scales.x : scales.y;
      const auto weight = [&](int byte) {
        // In the second byte of the float 32768, a byte counts units. Every step here is exact.
        const uint32_t bits =
            __byte_perm(words[2 * step + pair / 2], 0x47000000, 0x7404 | byte << 4);
        return fmaf(__uint_as_float(bits), scale, -(32768.0F + 128.0F) * scale);
      };
      pairs[pair] = pack_pair(weight(2 * (pair % 2)), weight(2 * (pair % 2) + 1));
    }
  }
};

// The operands themselves.
struct Bf16Tile : LaneTile<WeightFormat::bf16> {
  __host__ __device__ static constexpr int bit(int pair, int element, int index) {
    return 32 * pair + 16 * element + index;
  }

  __device__ void decode(int step, uint32_t (&pairs)[kPairsPerStep]) const {
#pragma unroll
    for (int pair = 0; pair < kPairsPerStep; ++pair) {
      pairs[pair] = words[kPairsPerStep * step + pair];
    }
  }
};

}  // namespace sloop::cuda
