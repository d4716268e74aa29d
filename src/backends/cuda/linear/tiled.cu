// The product for prompt rows on any card: asynchronous copies, and mma.sync.

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/tiling.cuh"

namespace sloop::cuda {
namespace {

constexpr int kThreads = kPatchStrips * kWarpSize;

template <typename Tile, int Rows>
constexpr int kStages = std::min<int>(4, 99 * 1024 / sizeof(PatchStage<Tile, Rows>));

template <typename Tile, int Rows>
__global__ __launch_bounds__(kThreads) void tiled_kernel(const __grid_constant__ Product product) {
  constexpr int kDepth = kStages<Tile, Rows>;
  static_assert(kDepth >= 2);
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto* stages = reinterpret_cast<PatchStage<Tile, Rows>*>(shared_bytes);
  const int warp = warp_index();
  const Patch patch = Patches<Rows>(product)[static_cast<int>(blockIdx.x)];
  const int blocks = product.weight.blocks;
  // A warp past the last strip repeats it, and writes nothing.
  const int strip = min(patch.first_strip + warp, product.weight.strips - 1);

  const auto fetch = [&](int block) {
    if (block < blocks) {
      auto& stage = stages[block % kDepth];
      copy_inputs_async<Rows, kThreads>(product.input, patch.first_row, block,
                                        shared_address(stage.inputs));
      copy_weights_async<Tile, /*Reused=*/true>(shared_address(stage.weights[warp]),
                                                product.weight.block<Tile>(strip, block));
    }
    commit_copies();
  };

  begin_kernel();
  for (int block = 0; block < kDepth - 1; ++block) {
    fetch(block);
  }
  StripSums<Rows> sums;
#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
    wait_for_copies<kDepth - 2>();
    __syncthreads();
    fetch(block + kDepth - 1);
    const auto& stage = stages[block % kDepth];
    Tile tiles[kTilesPerBlock];
    load_tiles(tiles, stage.weights[warp]);
    sums.add_block(tiles, shared_address(stage.inputs));
  }
  sums.write(product, patch.first_strip + warp, patch.first_row);
}

template <typename Tile, int Rows>
void launch_tiled(const Context& context, const Product& product) {
  launch(context, tiled_kernel<Tile, Rows>,
         {.grid = Patches<Rows>(product).count(),
          .block = kThreads,
          .shared_bytes = kStages<Tile, Rows> * sizeof(PatchStage<Tile, Rows>)},
         product);
}

}  // namespace

void multiply_tiled(const Context& context, const Product& product) {
  visit_format(product.format, [&]<typename Tile>(Tile) {
    if (Patches<32>(product).cost(context) < Patches<128>(product).cost(context)) {
      launch_tiled<Tile, 32>(context, product);
    } else {
      launch_tiled<Tile, 128>(context, product);
    }
  });
}

}  // namespace sloop::cuda
