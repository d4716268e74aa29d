#pragma once

// Both sides of a product, as the 8-bit tensor cores take them. Their step is 32 columns: a group.
//
// The weights stay in the ordinary layout, where a lane has columns 2t, 2t + 1, 2t + 8 and 2t + 9
// of each sixteen. The instructions expect it to have 4t to 4t + 3, so the input's columns are
// stored in that order instead.
//
// Each kind of weights is made for one strip, and has:
//   decode()  A group of a tile. A "four" is four codes in one register.
//   scales()  What multiplies the sums of the lane's quad, beside the matrix's factors.

#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda::eight_bit {

// In scratch memory.
struct RoundedInput {
  static constexpr int kColumnMultiple = 2 * kBlockColumns;

  std::byte* codes;  // [rows, stride], with zeros past the input's columns.
  int stride;
  float* scales;  // For each row.
};

// Unpacking ahead costs what it saves on about 1,300 rows.
inline constexpr int kLeastUnpackingRows = 1536;

// May move q4 weights to Context::unpacked, as FP8. Call it before round_input().
void unpack_if_worthwhile(const Context& context, Product& product);

// Applies the op's norm too.
RoundedInput round_input(const Context& context, const Linear& op);

// The product's weights must have a unit of 1.
void multiply_portably(const Context& context, const Product& product, const RoundedInput& input);
// Only FP8.
void multiply_on_hopper(const Context& context, const Product& product, const RoundedInput& input);

// For each strip of a q4 matrix, the largest exponent field of its scales.
__device__ __forceinline__ const int32_t* strip_exponents(const PackedMatrix& matrix) {
  return reinterpret_cast<const int32_t*>(matrix.block<Q4Tile>(matrix.strips, 0));
}

class Fp8Weights {
 public:
  using Tile = Fp8Tile;
  using Sum = float;

  __device__ Fp8Weights(const PackedMatrix& /*matrix*/, int /*strip*/) {}

  __device__ void decode(const Tile& tile, int group, uint32_t (&fours)[4]) const {
#pragma unroll
    for (int four = 0; four < 4; ++four) {
      fours[four] = tile.words[4 * group + four];
    }
  }

  __device__ float4 scales() const { return {1, 1, 1, 1}; }
};

class Int8Weights {
 public:
  using Tile = Q8Tile;
  using Sum = int32_t;

  // Every group of a row has the scale of its first.
  __device__ Int8Weights(const PackedMatrix& matrix, int strip) {
    const std::byte* first = matrix.block<Tile>(strip, 0) + Tile::headers_offset(lane_index());
#pragma unroll
    for (int tile = 0; tile < kTilesPerBlock; ++tile) {
      scales_[tile] = *reinterpret_cast<const __half2*>(first + tile * Tile::kTileBytes);
    }
  }

  __device__ void decode(const Tile& tile, int group, uint32_t (&fours)[4]) const {
#pragma unroll
    for (int four = 0; four < 4; ++four) {
      const uint32_t* words = tile.words + 4 * group + four / 2 * 2;
      fours[four] = __byte_perm(words[0], words[1], four % 2 == 0 ? 0x5410 : 0x7632) ^
                    Tile::kCodeFlip * 0x01010101U;
    }
  }

  __device__ float4 scales() const {
    const float2 low = __half22float2(scales_[0]);
    const float2 high = __half22float2(scales_[1]);
    return {low.x, low.y, high.x, high.y};
  }

 private:
  __half2 scales_[kTilesPerBlock];
};

// Decodes to FP16, which is exact, and from which one instruction rounds a pair. The strip is
// scaled by a power of two on the way.
class Q4AsFp8Weights {
 public:
  using Tile = Q4Tile;
  using Sum = float;

  __device__ Q4AsFp8Weights(const PackedMatrix& matrix, int strip)
      : shift_(kTopExponent - strip_exponents(matrix)[strip]) {}

  __device__ void decode(const Tile& tile, int group, uint32_t (&fours)[4]) const {
    // q4's scale and offset for both halves at once. An FP16's exponent starts at bit 10.
    const uint32_t both = tile.headers[group];
    const uint32_t scales =
        __viaddmax_s16x2((both & 0xffc0 * kBoth) >> 1, (shift_ * 1024 & 0xffff) * kBoth, 0);
    const uint32_t offsets = scales + (4 << 10) * kBoth + 16 * (both & 0x3f * kBoth);
    const auto scale_pair = bit_cast<__half2>(scales);
    const auto offset_pair = bit_cast<__half2>(offsets);
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const uint32_t word = tile.words[2 * group + step];
      fours[2 * step] =
          round_four(word << 6, word >> 2, __low2half2(scale_pair), __low2half2(offset_pair));
      fours[2 * step + 1] =
          round_four(word << 2, word >> 6, __high2half2(scale_pair), __high2half2(offset_pair));
    }
  }

  // A q4 scale's exponent field has a bias of 24, and an FP16's of 15.
  __device__ float4 scales() const {
    const float scale = __int_as_float((127 + 15 - 24 - shift_) << 23);
    return {scale, scale, scale, scale};
  }

 private:
  // The largest scale becomes 8 to 16, and so no weight passes 256.
  static constexpr int kTopExponent = 15 + 3;

  // Each pair of codes is at bits 6 and 22, where in the FP16 value 16 they count units.
  __device__ static uint32_t round_four(uint32_t first, uint32_t second, __half2 scale,
                                        __half2 offset) {
    const auto weights = [&](uint32_t codes) {
      const auto plus_sixteen =
          bit_cast<__half2>(select_bits(0x03c0 * kBoth, codes, 0x4c00 * kBoth));
      return bit_cast<uint32_t>(__hfma2(plus_sixteen, scale, __hneg2(offset)));
    };
    [[maybe_unused]] const uint32_t pairs[] = {weights(first), weights(second)};
    uint32_t four = 0;
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f16x2 low, %1;"
        " cvt.rn.satfinite.e4m3x2.f16x2 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(four)
        : "r"(pairs[0]), "r"(pairs[1]));
#endif
    return four;
  }

  int shift_;
};

// The scales of a warp's input rows. Each lane fetches a few, long before the sums need them.
template <int Rows>
class RowScales {
 public:
  __device__ RowScales(const RoundedInput& input, int first_row, int all_rows) {
#pragma unroll
    for (int index = 0; index < kHeld; ++index) {
      const int row = first_row + index * kWarpSize + lane_index();
      held_[index] = __ldcg(input.scales + min(row, all_rows - 1));
    }
  }

  __device__ void apply(float4 quad_scales, StripSums<Rows>& sums) const {
#pragma unroll
    for (int lane_row = 0; lane_row < sums.kLaneRows; ++lane_row) {
      const float scale = __shfl_sync(kAllLanes, held_[lane_row / 8], sums.row(lane_row % 8));
      const int first = 4 * (lane_row / 2) + lane_row % 2;
      sums.tiles[0][first] *= scale * quad_scales.x;
      sums.tiles[0][first + 2] *= scale * quad_scales.y;
      sums.tiles[1][first] *= scale * quad_scales.z;
      sums.tiles[1][first + 2] *= scale * quad_scales.w;
    }
  }

 private:
  static constexpr int kHeld = divide_up(Rows, kWarpSize);

  float held_[kHeld];
};

}  // namespace sloop::cuda::eight_bit
