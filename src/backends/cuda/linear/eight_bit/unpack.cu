// Turns a q4 matrix into FP8 ahead of a product of many rows. Otherwise each patch of rows decodes
// it again, which takes a fifth of the product's time. Both ways give the same bits.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/eight_bit/operands.cuh"

namespace sloop::cuda {
namespace eight_bit {
namespace {

constexpr int kWarps = 8;
constexpr int kTilesPerWarp = 4;

// Grid: [runs of tiles, strips]. The product reads weights before it waits, so this kernel releases
// later ones only by ending.
__global__ void unpack_kernel(const PackedMatrix matrix, std::byte* unpacked, float4* factors) {
  const int strip = static_cast<int>(blockIdx.y);
  const int strip_tiles = kTilesPerBlock * matrix.blocks;
  const int first = (static_cast<int>(blockIdx.x) * kWarps + warp_index()) * kTilesPerWarp;
  const Q4AsFp8Weights weights(matrix, strip);
  Q4Tile tiles[kTilesPerWarp];
#pragma unroll
  for (int index = 0; index < kTilesPerWarp; ++index) {
    const int offset = min(first + index, strip_tiles - 1) * Q4Tile::kTileBytes;
    tiles[index].load</*Streamed=*/true>(matrix.block<Q4Tile>(strip, 0) + offset, lane_index());
  }
  wait_for_earlier_kernels();

  if (blockIdx.x == 0 && threadIdx.x < kQuadsPerStrip) {
    factors[strip * kQuadsPerStrip + threadIdx.x] = weights.scales();
  }
#pragma unroll
  for (int index = 0; index < kTilesPerWarp && first + index < strip_tiles; ++index) {
    std::byte* tile =
        unpacked + static_cast<size_t>(strip * strip_tiles + first + index) * Fp8Tile::kTileBytes;
#pragma unroll
    for (int group = 0; group < kGroupsPerBlock; ++group) {
      uint32_t fours[4];
      weights.decode(tiles[index], group, fours);
      *reinterpret_cast<uint4*>(tile + Fp8Tile::word_offset(lane_index(), 4 * group)) = {
          fours[0], fours[1], fours[2], fours[3]};
    }
  }
  __threadfence();
}

}  // namespace

void unpack_if_worthwhile(const Context& context, Product& product) {
  PackedMatrix& matrix = product.weight;
  const size_t tile_bytes = size_t{Fp8Tile::kBlockBytes} * matrix.strips * matrix.blocks;
  const size_t bytes = tile_bytes + sizeof(float) * kStripRows * matrix.strips;
  if (product.format != WeightFormat::q4 || product.input.rows < kLeastUnpackingRows ||
      bytes > context.unpacked_bytes) {
    return;
  }
  std::byte* unpacked = context.unpacked.get();
  auto* factors = reinterpret_cast<float4*>(unpacked + tile_bytes);
  const int runs = divide_up(kTilesPerBlock * matrix.blocks, kWarps * kTilesPerWarp);
  launch(context, unpack_kernel, {.grid = dim3(runs, matrix.strips), .block = kWarps * kWarpSize},
         matrix, unpacked, factors);
  product.format = WeightFormat::fp8;
  matrix.data = unpacked;
  matrix.factors = factors;
}

}  // namespace eight_bit

size_t unpacked_bytes(const Context& context, const Workload& workload) {
  if (!context.hopper || workload.most_rounded_q4_weights == 0 ||
      workload.limits.prompt_rows < eight_bit::kLeastUnpackingRows) {
    return 0;
  }
  // The rest holds the tiles' headers, the factors and the padding.
  return workload.most_rounded_q4_weights / 16 * 17 + (1 << 20);
}

}  // namespace sloop::cuda
