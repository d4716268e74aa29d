#pragma once

// How a matrix lies on the card, and one small decoder for each weight format.
//
// A matrix is a series of strips of 32 rows. A strip is a series of blocks of 64 columns. A block
// is two tiles of 16 rows, each stored in the order in which a warp's lanes need it as the left
// operand of four tensor-core steps. Rows and columns are padded with zero weights.
//
// Rows are dealt to the tiles so that a lane's sums are neighbours in the output. With
// g = lane / 4, the lane holds tile rows g ("half" 0) and g + 8 (half 1) of both tiles: a "quad".
//   plain  the quad is outputs 4g to 4g + 3 of the strip's 32
//   gated  it is gate, up, gate, up of outputs 2g and 2g + 1 of the strip's 16

#include <cuda_fp16.h>

#include "backends/cuda/instructions.cuh"
#include "ops/backend.h"
#include "weights/formats/q4_quantize.h"
#include "weights/formats/q8.h"

namespace sloop::cuda {

inline constexpr int kStripRows = 32;
inline constexpr int kTilesPerBlock = 2;
inline constexpr int kTileRows = 16;
inline constexpr int kStepsPerBlock = 4;
inline constexpr int kQuadsPerStrip = 8;

// A matrix as kernels see it.
struct PackedMatrix {
  const std::byte* data = nullptr;
  int strips = 0;
  int blocks = 0;  // In each strip.

  template <typename Tile>
  __device__ const std::byte* block(int strip, int index) const {
    const int earlier_blocks = strip * blocks + index;
    return data + static_cast<size_t>(earlier_blocks) * Tile::kBlockBytes;
  }
};

// A quantised tile on its way into the layout.
struct LooseTile {
  uint16_t codes[kTileRows][kBlockColumns];
  uint16_t headers[kTileRows][kGroupsPerBlock];

  // Value `element` of register `pair` of a lane's operand for one step.
  __device__ uint32_t code(int lane, int step, int pair, int element) const {
    return codes[lane / 4 + 8 * (pair % 2)][16 * step + 8 * (pair / 2) + 2 * (lane % 4) + element];
  }

  // For each group, the header of the lane's half 0 in the low bits and of half 1 in the high.
  __device__ uint2 lane_headers(int lane) const {
    const uint16_t* low = headers[lane / 4];
    const uint16_t* high = headers[lane / 4 + 8];
    return {low[0] | uint32_t{high[0]} << 16, low[1] | uint32_t{high[1]} << 16};
  }
};

// What a lane holds of a tile: `Vectors` 16-byte vectors, each stored for the 32 lanes in turn, and
// after them the headers, stored once for each four lanes.
template <int Vectors, bool HasHeaders>
struct LaneTile {
  static constexpr int kCodeBytes = Vectors * kWarpSize * 16;
  static constexpr int kTileBytes = kCodeBytes + (HasHeaders ? 64 : 0);
  static constexpr int kBlockBytes = kTilesPerBlock * kTileBytes;
  static constexpr float kUnit = 1;

  uint32_t words[4 * Vectors];
  uint2 headers;

  __device__ void load(const std::byte* tile, int lane) {
#pragma unroll
    for (int index = 0; index < Vectors; ++index) {
      const uint4 vector = reinterpret_cast<const uint4*>(tile)[index * kWarpSize + lane];
      words[4 * index] = vector.x;
      words[4 * index + 1] = vector.y;
      words[4 * index + 2] = vector.z;
      words[4 * index + 3] = vector.w;
    }
    if constexpr (HasHeaders) {
      headers = reinterpret_cast<const uint2*>(tile + kCodeBytes)[lane / 4];
    }
  }

  __device__ void store(std::byte* tile, int lane) const {
#pragma unroll
    for (int index = 0; index < Vectors; ++index) {
      reinterpret_cast<uint4*>(tile)[index * kWarpSize + lane] = {
          words[4 * index], words[4 * index + 1], words[4 * index + 2], words[4 * index + 3]};
    }
    if (HasHeaders && lane % 4 == 0) {
      reinterpret_cast<uint2*>(tile + kCodeBytes)[lane / 4] = headers;
    }
  }

  __device__ uint32_t step_headers(int step) const { return step < 2 ? headers.x : headers.y; }
};

// A format has quantize() for one group, pack() to gather a lane's share of a tile, and decode() to
// give one step's weights, rounded to BF16 and divided by kUnit, a power of two.

// One word per step, with pair p's codes at bits 4p and 16 + 4p.
//
// Decoding is what bounds a multiprocessor, so it is cut to the bone. The low byte of a BF16 counts
// linearly in steps of 2^-133, so a masked code is already a number, and one multiply-add makes two
// weights of it. The unit keeps the scale that undoes the 2^-133 from overflowing.
struct Q4Tile : LaneTile<1, true> {
  static constexpr int kUnitExponent = 16;
  static constexpr float kUnit = 1 << kUnitExponent;

  __device__ static uint16_t quantize(const float* values, uint16_t* codes) {
    uint8_t nibbles[kGroupSize];
    const uint16_t header = q4::quantize(values, nullptr, nibbles);
    for (int index = 0; index < kGroupSize; ++index) {
      codes[index] = nibbles[index];
    }
    return header;
  }

  __device__ void pack(const LooseTile& tile, int lane) {
    for (int step = 0; step < kStepsPerBlock; ++step) {
      words[step] = 0;
      for (int pair = 0; pair < 4; ++pair) {
        words[step] |= (tile.code(lane, step, pair, 0) | tile.code(lane, step, pair, 1) << 16)
                       << 4 * pair;
      }
    }
    headers = tile.lane_headers(lane);
  }

  __device__ void decode(int step, uint32_t (&pairs)[4]) const {
    // q4::minimum() and q4::scale() for both halves at once. A BF16's exponent starts at bit 7.
    constexpr uint32_t kBoth = 0x00010001;
    constexpr uint32_t kLeast = q4::kLeastScaleBits + q4::kTimesSixteenBits - (kUnitExponent << 7);
    const uint32_t both = step_headers(step);
    const uint32_t sixteen_scales = ((both & 0xffc0 * kBoth) >> 4) + kLeast * kBoth;
    const uint32_t offsets = sixteen_scales + 2 * (both & 0x3f * kBoth);
    const auto minima =
        __hsub2(bit_cast<__nv_bfloat162>(sixteen_scales), bit_cast<__nv_bfloat162>(offsets));
    // Half 0 has the low four bits of a byte, and half 1 the high four.
    const auto scales =
        bit_cast<__nv_bfloat162>(sixteen_scales + ((133 - 4) << 7) + ((129 - 4) << 23));

#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t codes = (words[step] >> 8 * (pair / 2)) & (0xf * kBoth << 4 * (pair % 2));
      const auto of_half = [pair](__nv_bfloat162 halves) {
        return __bfloat162bfloat162(pair % 2 == 0 ? halves.x : halves.y);
      };
      pairs[pair] = bit_cast<uint32_t>(
          __hfma2(bit_cast<__nv_bfloat162>(codes), of_half(scales), of_half(minima)));
    }
  }
};

// Two words per step, each of two pairs. A byte holds its code plus 128.
struct Q8Tile : LaneTile<2, true> {
  __device__ static uint16_t quantize(const float* values, uint16_t* codes) {
    int8_t bytes[kGroupSize];
    const uint16_t header = q8::quantize(values, bytes);
    for (int index = 0; index < kGroupSize; ++index) {
      codes[index] = static_cast<uint16_t>(bytes[index] + 128);
    }
    return header;
  }

  __device__ void pack(const LooseTile& tile, int lane) {
    for (int word = 0; word < 2 * kStepsPerBlock; ++word) {
      words[word] = 0;
      for (int byte = 0; byte < 4; ++byte) {
        words[word] |= tile.code(lane, word / 2, 2 * (word % 2) + byte / 2, byte % 2) << 8 * byte;
      }
    }
    headers = tile.lane_headers(lane);
  }

  __device__ void decode(int step, uint32_t (&pairs)[4]) const {
    const float2 scales = __half22float2(bit_cast<__half2>(step_headers(step)));
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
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

// One vector per step: the operand itself.
struct Bf16Tile : LaneTile<4, false> {
  __device__ static uint16_t quantize(const float* values, uint16_t* codes) {
    for (int index = 0; index < kGroupSize; ++index) {
      codes[index] = float_to_bf16(values[index]);
    }
    return 0;
  }

  __device__ void pack(const LooseTile& tile, int lane) {
    for (int word = 0; word < 4 * kStepsPerBlock; ++word) {
      words[word] = tile.code(lane, word / 4, word % 4, 0) | tile.code(lane, word / 4, word % 4, 1)
                                                                 << 16;
    }
  }

  __device__ void decode(int step, uint32_t (&pairs)[4]) const {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      pairs[pair] = words[4 * step + pair];
    }
  }
};

// Calls `visit` with a value of the tile type that decodes `format`.
template <typename Visitor>
auto visit_format(WeightFormat format, Visitor visit) {
  switch (format) {
    case WeightFormat::q4:
      return visit(Q4Tile{});
    case WeightFormat::q8:
      return visit(Q8Tile{});
    default:
      break;
  }
  return visit(Bf16Tile{});
}

// The Matrix that this back end loads.
class CudaMatrix final : public Matrix {
 public:
  CudaMatrix(const Description& description, Buffer buffer)
      : Matrix(description), buffer_(std::move(buffer)) {}

  static PackedMatrix packed(const Matrix& matrix) {
    return {.data = static_cast<const CudaMatrix&>(matrix).buffer_.get(),
            .strips = divide_up(matrix.rows(), kStripRows),
            .blocks = divide_up(matrix.columns(), kBlockColumns)};
  }

 private:
  Buffer buffer_;
};

}  // namespace sloop::cuda
