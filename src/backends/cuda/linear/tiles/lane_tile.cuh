#pragma once

// What the tiles of all formats share.
//
// A tile is 16 rows by 64 columns: the left operands of four tensor-core steps. With g = lane / 4,
// a lane holds 16 codes each of rows g ("half" 0) and g + 8 (half 1). In a step these are four
// pairs: pair p is from half p % 2, and its two elements are neighbouring columns.
//
// Each format's tile adds to LaneTile:
//   kUnit     A power of two.
//   bit()     Which bit of the lane's words holds a bit of a code. Pairs count through all steps.
//   decode()  One step's pairs in BF16, divided by kUnit and by their rows' factors. The whole warp
//             must call it together.

#include <cuda_fp16.h>

#include "backends/cuda/instructions.cuh"
#include "weights/formats/packed.h"

namespace sloop::cuda {

inline constexpr int kTilesPerBlock = 2;
inline constexpr int kTileRows = 16;
inline constexpr int kStepsPerBlock = 4;
inline constexpr int kPairsPerStep = 4;

// Multiplies a 16-bit constant into both elements of a pair.
inline constexpr uint32_t kBoth = 0x00010001;

// The column of a pair's first element.
__host__ __device__ constexpr int pair_column(int lane, int pair) {
  return 8 * (pair / 2) + 2 * (lane % 4);
}

// A tile is its lanes' words, and then their headers. The words are in vectors of 16 bytes, or of 8
// for a remainder, each stored for the 32 lanes in turn. Lanes with the same headers share a copy.
template <WeightFormat Format>
struct LaneTile {
  static constexpr WeightFormat kFormat = Format;
  static constexpr float kUnit = 1;
  static constexpr uint32_t kCodeFlip = 0;  // The bits of a code that are stored inverted.

  static constexpr int kWords = shape_of(Format).code_bits;
  static constexpr int kRowHeaderWords = shape_of(Format).header_words;
  // A lane has two words of each half's header at most: in k8, those of group lane % 4 / 2.
  static constexpr int kHeaderWords = kRowHeaderWords < 2 ? 2 * kRowHeaderWords : 4;
  static constexpr int kLanesPerHeader =
      Format == WeightFormat::fp8 ? kWarpSize : (Format == WeightFormat::k8 ? 2 : 4);

  static constexpr int kCodeBytes = 4 * kWords * kWarpSize;
  static constexpr int kTileBytes =
      kCodeBytes + round_up(4 * kHeaderWords * kWarpSize / kLanesPerHeader, 16);
  static constexpr int kBlockBytes = kTilesPerBlock * kTileBytes;

  uint32_t words[kWords];
  uint32_t headers[kHeaderWords > 0 ? kHeaderWords : 1];

  // In bytes from the start of the tile.
  __host__ __device__ static constexpr int word_offset(int lane, int word) {
    const int vector_words = word < kWords / 4 * 4 ? 4 : 2;
    return 4 * (word / 4 * 4 * kWarpSize + lane * vector_words + word % 4);
  }
  __host__ __device__ static constexpr int headers_offset(int lane) {
    return kCodeBytes + 4 * kHeaderWords * (lane / kLanesPerHeader);
  }

  // Which 16 bits of `headers` hold 16 bits of a half's header. Where those are whole values, the
  // two halves' lie side by side, so that one instruction serves both.
  __host__ __device__ static constexpr int header_place(int half, int index) {
    const bool interleaved = kRowHeaderWords == 1 && Format != WeightFormat::fp8;
    return interleaved ? 2 * index + half : kHeaderWords * half + index;
  }

  // A `Streamed` tile is in global memory, and is read once.
  template <bool Streamed = false>
  __device__ void load(const std::byte* tile, int lane) {
#pragma unroll
    for (int word = 0; word + 4 <= kWords; word += 4) {
      load_words<uint4, Streamed>(&words[word], tile + word_offset(lane, word));
    }
    if constexpr (kWords % 4 != 0) {
      load_words<uint2, Streamed>(&words[kWords - 2], tile + word_offset(lane, kWords - 2));
    }
    if constexpr (kHeaderWords > 0) {
      load_words<std::conditional_t<kHeaderWords == 2, uint2, uint4>, Streamed>(
          headers, tile + headers_offset(lane));
    }
  }

 private:
  template <typename Vector, bool Streamed>
  __device__ static void load_words(uint32_t* destination, const std::byte* source) {
    const auto* address = reinterpret_cast<const Vector*>(source);
    const Vector vector = Streamed ? __ldcs(address) : *address;
    destination[0] = vector.x;
    destination[1] = vector.y;
    if constexpr (sizeof(Vector) == sizeof(uint4)) {
      destination[2] = vector.z;
      destination[3] = vector.w;
    }
  }
};

// Decoding is what bounds a multiprocessor, so it is cut to the bone. The low byte of a BF16 counts
// linearly in steps of 2^-133, so a masked code is already a number, and one multiply-add makes two
// weights of it. A tile's unit keeps the scale that undoes the 2^-133 from overflowing.
inline constexpr int kLinearExponent = 133;

// Both elements of the result are one half's value, of a pair that has one for each half.
__device__ __forceinline__ __nv_bfloat162 of_half(uint32_t halves, int half) {
  const auto values = bit_cast<__nv_bfloat162>(halves);
  return __bfloat162bfloat162(half == 0 ? values.x : values.y);
}

__device__ __forceinline__ uint32_t scale_pair(uint32_t codes, uint32_t scales, int half) {
  return bit_cast<uint32_t>(__hmul2(bit_cast<__nv_bfloat162>(codes), of_half(scales, half)));
}

__device__ __forceinline__ uint32_t place_pair(uint32_t codes, uint32_t scales, uint32_t minimums,
                                               int half) {
  return bit_cast<uint32_t>(
      __hfma2(bit_cast<__nv_bfloat162>(codes), of_half(scales, half), of_half(minimums, half)));
}

// The bits of `ones` where the mask has a one, and else those of `zeros`. One instruction.
__device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(bits) : "r"(ones), "r"(zeros), "r"(mask));
  return bits;
}

// Codes of four bits: one word to a step, with pair p's at bits 4p and 16 + 4p. Half 1 has the high
// four bits of a byte, so its scale must be 16 times smaller.
__host__ __device__ constexpr int nibble_bit(int pair, int element, int bit) {
  return 32 * (pair / 4) + 16 * element + 4 * (pair % 4) + bit;
}

__device__ __forceinline__ void decode_nibbles(uint32_t word, uint32_t scales, uint32_t minimums,
                                               uint32_t (&pairs)[kPairsPerStep]) {
#pragma unroll
  for (int pair = 0; pair < kPairsPerStep; ++pair) {
    const uint32_t codes = (word >> 8 * (pair / 2)) & (0xf * kBoth << 4 * (pair % 2));
    pairs[pair] = place_pair(codes, scales, minimums, pair % 2);
  }
}

}  // namespace sloop::cuda
