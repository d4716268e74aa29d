// The product for prompt rows on Hopper. Blocks stay resident and take patch after patch. One
// thread keeps the copy engine busy, and two warpgroups decode the weights in registers, straight
// into the left operand of wgmma, so no expanded copy of a matrix ever exists.

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/tiling.cuh"
#include "backends/cuda/tensor_map.h"
#include "backends/cuda/wgmma.cuh"

namespace sloop::cuda {
namespace {

constexpr int kThreads = kPatchStrips * kWarpSize + hopper::kWarpgroupSize;

template <typename Tile, int Rows>
constexpr int kStages = std::min<int>(8, 224 * 1024 / sizeof(PatchStage<Tile, Rows>));

constexpr int kBarrierBytes = 1024;

#if SLOOP_HOPPER_CODE

template <typename Tile, int Rows>
struct Pipeline {
  static constexpr int kDepth = kStages<Tile, Rows>;

  PatchStage<Tile, Rows> stages[kDepth];
  hopper::Barrier filled[kDepth];
  hopper::Barrier emptied[kDepth];
};

template <typename Tile, int Rows>
__device__ void produce(const Product& product, const ProductMaps& maps,
                        Pipeline<Tile, Rows>& pipeline) {
  const Patches<Rows> patches(product);
  hopper::RingCursor cursor;
  for (int index = static_cast<int>(blockIdx.x); index < patches.count(); index += gridDim.x) {
    const Patch patch = patches[index];
    for (int block = 0; block < product.weight.blocks; ++block, cursor.advance(pipeline.kDepth)) {
      auto& stage = pipeline.stages[cursor.stage];
      hopper::Barrier& filled = pipeline.filled[cursor.stage];
      pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
      filled.arrive_expecting(sizeof(stage.inputs) + sizeof(stage.weights));
      hopper::copy_box(shared_address(stage.inputs), &maps.inputs,
                       {block * kBlockColumns, patch.first_row, 0}, filled);
      hopper::copy_box(shared_address(stage.weights), &maps.weights,
                       {0, block * kTilesPerBlock, patch.first_strip}, filled);
    }
  }
}

// Decodes one tile and starts its four products. On return the other tile's products, started
// before these, have ended, and so its operand registers are free. The tile is read only here, so
// that the compiler cannot fill these registers while earlier products still read them.
template <typename Tile, int Count>
__device__ __forceinline__ void multiply_tile(const std::byte* weights,
                                              uint32_t (&left)[kStepsPerBlock][4], uint64_t inputs,
                                              float (&sums)[Count]) {
  Tile tile;
  tile.load(weights, lane_index());
#pragma unroll
  for (int step = 0; step < kStepsPerBlock; ++step) {
    tile.decode(step, left[step]);
    hopper::pin_registers(left[step]);
  }
  hopper::begin_products();
#pragma unroll
  for (int step = 0; step < kStepsPerBlock; ++step) {
    hopper::multiply_async(sums, left[step], inputs + 2 * step);
  }
  hopper::commit_products();
  hopper::wait_for_products<1>();
}

template <typename Tile, int Rows>
__device__ void consume(const Product& product, Pipeline<Tile, Rows>& pipeline, int warp) {
  const Patches<Rows> patches(product);
  hopper::RingCursor cursor;
  const auto release = [&](int stage) {
    if (lane_index() == 0) {
      pipeline.emptied[stage].arrive();
    }
  };

  for (int index = static_cast<int>(blockIdx.x); index < patches.count(); index += gridDim.x) {
    StripSums<Rows> sums;
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    uint32_t left[kTilesPerBlock][kStepsPerBlock][4];
    int previous_stage = 0;
#pragma unroll 1
    for (int block = 0; block < product.weight.blocks; ++block, cursor.advance(pipeline.kDepth)) {
      const auto& stage = pipeline.stages[cursor.stage];
      pipeline.filled[cursor.stage].wait(cursor.parity);
      const uint64_t inputs = hopper::describe_tile(shared_address(stage.inputs));
      multiply_tile<Tile>(stage.weights[warp], left[0], inputs, sums.tiles[0]);
      if (block > 0) {
        release(previous_stage);
      }
      multiply_tile<Tile>(stage.weights[warp] + Tile::kTileBytes, left[1], inputs, sums.tiles[1]);
      previous_stage = cursor.stage;
    }
    hopper::wait_for_products<0>();
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    release(previous_stage);

    const Patch patch = patches[index];
    sums.write(product, patch.first_strip + warp, patch.first_row);
  }
}

#endif  // SLOOP_HOPPER_CODE

template <typename Tile, int Rows>
__global__ __launch_bounds__(kThreads,
                             1) void tiled_hopper_kernel(const __grid_constant__ Product product,
                                                         const __grid_constant__ ProductMaps maps) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& pipeline = *reinterpret_cast<Pipeline<Tile, Rows>*>(shared_bytes);
  static_assert(sizeof(pipeline) == sizeof(pipeline.stages) + kBarrierBytes);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < pipeline.kDepth; ++stage) {
      pipeline.filled[stage].initialize(1);
      pipeline.emptied[stage].initialize(kPatchStrips);
    }
    hopper::publish_barriers();
  }
  __syncthreads();
  begin_kernel();

  const int warp = warp_index();
  if (warp >= kPatchStrips) {
    hopper::shrink_registers<40>();
    if (threadIdx.x == kPatchStrips * kWarpSize) {
      produce(product, maps, pipeline);
    }
  } else {
    hopper::grow_registers<232>();
    consume(product, pipeline, warp);
  }
#endif
}

template <typename Tile, int Rows>
void launch_tiled(const Context& context, const Product& product) {
  const PackedMatrix& matrix = product.weight;
  const ProductMaps maps = {
      .inputs = map_activations(product.input, Rows),
      .weights = map_tiles(matrix.data, Tile::kTileBytes,
                           {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                           {.rows = kPatchStrips, .tiles = kTilesPerBlock})};
  launch(context, tiled_hopper_kernel<Tile, Rows>,
         {.grid = std::min(Patches<Rows>(product).count(), context.multiprocessors),
          .block = kThreads,
          .shared_bytes = kStages<Tile, Rows> * sizeof(PatchStage<Tile, Rows>) + kBarrierBytes},
         product, maps);
}

// Launches the kernel whose patch height costs least.
template <typename Tile, int Rows, int... OtherRows>
void launch_cheapest(const Context& context, const Product& product) {
  if constexpr (sizeof...(OtherRows) > 0) {
    const int cost = Patches<Rows>(product).cost(context);
    if (((Patches<OtherRows>(product).cost(context) < cost) || ...)) {
      launch_cheapest<Tile, OtherRows...>(context, product);
      return;
    }
  }
  launch_tiled<Tile, Rows>(context, product);
}

}  // namespace

void multiply_tiled_hopper(const Context& context, const Product& product) {
  visit_format(product.format, [&]<typename Tile>(Tile) {
    launch_cheapest<Tile, 128, 96, 64, 32>(context, product);
  });
}

}  // namespace sloop::cuda
