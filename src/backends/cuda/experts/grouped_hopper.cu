// The grouped products of prompt rows on Hopper. Blocks stay resident and claim patch after patch,
// since patches differ in height. One warpgroup collects the input rows and keeps the copy engine
// busy with the weights, and two decode those in registers, straight into the left operand of
// wgmma.

#include <algorithm>

#include "backends/cuda/experts/groups.cuh"
#include "backends/cuda/tensor_map.h"
#include "backends/cuda/wgmma.cuh"

namespace sloop::cuda::mixture {
namespace {

constexpr int kMostRows = kHopperGroups.most;
constexpr int kThreads = kGroupStrips * kWarpSize + hopper::kWarpgroupSize;

template <typename Tile>
using Stage = GroupStage<Tile, kMostRows>;

template <typename Tile>
constexpr int kStages = 224 * 1024 / sizeof(Stage<Tile>);

constexpr int kControlBytes = 1024;

#if SLOOP_HOPPER_CODE

struct alignas(16) Patch {
  int expert;
  int first_strip;  // In the expert.
  int first_place;
  int rows;  // 0 after the last patch.
};

template <typename Tile>
struct Pipeline {
  static constexpr int kDepth = kStages<Tile>;

  Stage<Tile> stages[kDepth];
  Patch patches[kDepth];  // The one that each stage belongs to.
  hopper::Barrier filled[kDepth];
  hopper::Barrier emptied[kDepth];
  int claimed[2];
};

template <typename Tile>
__device__ void produce(const Mixture& mixture, Projection which, const CUtensorMap& weights,
                        Pipeline<Tile>& pipeline) {
  const Scratch& scratch = mixture.scratch;
  const Stack& stack = stack_of(mixture, which, kRouted);
  const int patches_per_group = divide_up(stack.strips, kGroupStrips);
  const int patches = __ldcg(scratch.group_count) * patches_per_group;
  const bool leads = threadIdx.x % hopper::kWarpgroupSize == 0;
  hopper::RingCursor cursor;
  for (int index = static_cast<int>(blockIdx.x), turn = 0; index < patches; turn ^= 1) {
    const Group group = load_group(scratch, index / patches_per_group);
    const int first_strip = index % patches_per_group * kGroupStrips;
    const RowGather<kMostRows, hopper::kWarpgroupSize> gather(scratch, which, group, stack.columns);
#pragma unroll 1
    for (int block = 0; block < stack.matrix.blocks; ++block, cursor.advance(pipeline.kDepth)) {
      auto& stage = pipeline.stages[cursor.stage];
      hopper::Barrier& filled = pipeline.filled[cursor.stage];
      pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
      if (leads) {
        pipeline.patches[cursor.stage] = {group.expert, first_strip, group.first_place, group.rows};
        filled.arrive_expecting(sizeof(stage.weights));
        hopper::copy_box(shared_address(stage.weights), &weights,
                         {0, block * kTilesPerBlock, group.expert * stack.strips + first_strip},
                         filled);
      }
      gather.copy_block(block, shared_address(stage.inputs));
      filled.arrive_after_copies();
    }
    if (leads) {
      pipeline.claimed[turn] = atomicAdd(scratch.claimed_patches + static_cast<int>(which), 1);
    }
    hopper::sync_named(1, hopper::kWarpgroupSize);
    index = static_cast<int>(gridDim.x) + pipeline.claimed[turn];
  }

  pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
  if (leads) {
    pipeline.patches[cursor.stage] = {};
    pipeline.filled[cursor.stage].arrive();
  }
  pipeline.filled[cursor.stage].arrive();
  commit_copies();
  wait_for_copies<0>();
}

// Decodes one tile and starts its four products.
template <typename Tile, int Count>
__device__ __forceinline__ void multiply_tile(const std::byte* weights, uint64_t inputs,
                                              float (&sums)[Count]) {
  Tile tile;
  tile.load(weights, lane_index());
  uint32_t left[kStepsPerBlock][4];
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
}

// Takes a patch through the narrowest product that holds its rows, which is Rows wide or less.
template <typename Tile, int Rows>
__device__ __forceinline__ void multiply_patch(const Mixture& mixture, Projection which, int rows,
                                               Pipeline<Tile>& pipeline,
                                               hopper::RingCursor& cursor) {
  if constexpr (Rows > kHopperGroups.multiple) {
    if (rows <= Rows - kHopperGroups.multiple) {
      multiply_patch<Tile, Rows - kHopperGroups.multiple>(mixture, which, rows, pipeline, cursor);
      return;
    }
  }
  const Stack& stack = stack_of(mixture, which, kRouted);
  const int warp = warp_index();
  const Patch patch = pipeline.patches[cursor.stage];
  StripSums<Rows> sums;
  hopper::pin_registers(sums.tiles[0]);
  hopper::pin_registers(sums.tiles[1]);
  __syncwarp();
#pragma unroll 1
  for (int block = 0; block < stack.matrix.blocks; ++block, cursor.advance(pipeline.kDepth)) {
    const auto& stage = pipeline.stages[cursor.stage];
    pipeline.filled[cursor.stage].wait(cursor.parity);
    const uint64_t inputs = hopper::describe_tile(shared_address(stage.inputs));
    multiply_tile<Tile>(stage.weights[warp], inputs, sums.tiles[0]);
    multiply_tile<Tile>(stage.weights[warp] + Tile::kTileBytes, inputs, sums.tiles[1]);
    // With products of several widths in flight from turn to turn, ptxas would serialise them all.
    // The other warpgroup fills the gap.
    hopper::wait_for_products<0>();
    if (lane_index() == 0) {
      pipeline.emptied[cursor.stage].arrive();
    }
  }
  hopper::pin_registers(sums.tiles[0]);
  hopper::pin_registers(sums.tiles[1]);

  const int strip = patch.first_strip + warp;
  if (strip < stack.strips) {
    const float4 units = stack.units(patch.expert, strip, lane_index() / 4);
    write_strip(mixture.scratch, which, sums, strip, patch.first_place, patch.rows,
                [&](int) { return units; });
  }
}

template <typename Tile>
__device__ void consume(const Mixture& mixture, Projection which, Pipeline<Tile>& pipeline) {
  hopper::RingCursor cursor;
  while (true) {
    pipeline.filled[cursor.stage].wait(cursor.parity);
    // The shuffle tells the compiler that a warp takes one branch.
    const int rows = __shfl_sync(kAllLanes, pipeline.patches[cursor.stage].rows, 0);
    if (rows == 0) {
      return;
    }
    multiply_patch<Tile, kMostRows>(mixture, which, rows, pipeline, cursor);
  }
}

#endif  // SLOOP_HOPPER_CODE

template <typename Tile>
__global__ __launch_bounds__(kThreads, 1) void grouped_hopper_kernel(
    const __grid_constant__ Mixture mixture, Projection which,
    const __grid_constant__ CUtensorMap weights) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& pipeline = *reinterpret_cast<Pipeline<Tile>*>(shared_bytes);
  static_assert(sizeof(pipeline) == sizeof(pipeline.stages) + kControlBytes);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < pipeline.kDepth; ++stage) {
      // Each collecting thread's rows, and the weights.
      pipeline.filled[stage].initialize(hopper::kWarpgroupSize + 1);
      pipeline.emptied[stage].initialize(kGroupStrips);
    }
    hopper::publish_barriers();
  }
  __syncthreads();
  begin_grouped_kernel(which);
  wait_for_earlier_kernels();

  if (warp_index() >= kGroupStrips) {
    hopper::shrink_registers<40>();
    produce(mixture, which, weights, pipeline);
  } else {
    hopper::grow_registers<232>();
    consume(mixture, which, pipeline);
  }
#endif
}

}  // namespace

void multiply_prompt_groups_hopper(const Context& context, const Mixture& mixture,
                                   Projection which) {
  const Stack& stack = stack_of(mixture, which, kRouted);
  const PackedMatrix& matrix = stack.matrix;
  visit_format(stack.format, [&]<typename Tile>(Tile) {
    launch(context, grouped_hopper_kernel<Tile>,
           {.grid = context.multiprocessors,
            .block = kThreads,
            .shared_bytes = kStages<Tile> * sizeof(Stage<Tile>) + kControlBytes},
           mixture, which,
           map_tiles(matrix.data, Tile::kTileBytes,
                     {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                     {.rows = kGroupStrips, .tiles = kTilesPerBlock}));
  });
}

}  // namespace sloop::cuda::mixture
