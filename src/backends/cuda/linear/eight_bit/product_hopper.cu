// The FP8 product on Hopper. It runs as tiled_hopper.cu does, with stages of two blocks.
//
// A policy's products have about 500 rows, and so only a round or a few of patches. The patches
// come in many shapes, so that those rounds fill the card.

#include <algorithm>
#include <utility>

#include "backends/cuda/cluster.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "backends/cuda/linear/eight_bit/wgmma_fp8.cuh"
#include "backends/cuda/linear/schedule.cuh"
#include "backends/cuda/tensor_map.h"

namespace sloop::cuda::eight_bit {
namespace {

constexpr int kStageColumns = RoundedInput::kColumnMultiple;
constexpr int kStageBlocks = kStageColumns / kBlockColumns;

using Fp8PartCounts = std::integer_sequence<int, 2, 3, 4, 5>;

// How thread blocks work together. Two that share weights have the same strips, and each fetches
// half of them for both.
enum class Teamwork : uint8_t { none, splits_columns, shares_weights };

// A patch is one strip for each multiplying warp, by some rows of the input.
template <typename WeightsType, int Warpgroups, int Rows, Teamwork Kind = Teamwork::none>
struct Design {
  using Weights = WeightsType;
  using Tile = typename Weights::Tile;
  static constexpr int kRows = Rows;
  static constexpr bool kSplitsColumns = Kind == Teamwork::splits_columns;
  static constexpr int kClusterBlocks = Kind == Teamwork::shares_weights ? 2 : 1;
  static constexpr int kStrips = Warpgroups * hopper::kWarpgroupSize / kWarpSize;
  static constexpr int kFetchedStrips = kStrips / kClusterBlocks;
  static constexpr int kMultipliers = Warpgroups * hopper::kWarpgroupSize;
  // Only whole warpgroups can hand over registers, which two that multiply need.
  static constexpr bool kMovesRegisters = Warpgroups == 2;
  static constexpr int kThreads =
      kMultipliers + (kMovesRegisters ? hopper::kWarpgroupSize : kWarpSize);

  struct alignas(1024) Stage {
    std::byte inputs[Rows][kStageColumns];  // Laid out by swizzled_offset().
    std::byte weights[kStrips][kStageBlocks][Tile::kBlockBytes];
  };
  static constexpr int kStageBytes = sizeof(Stage::inputs) + sizeof(Stage::weights);
  static constexpr int kStages = std::min<int>(10, 224 * 1024 / sizeof(Stage));
  static constexpr size_t kSharedBytes = kStages * sizeof(Stage) + 1024;

  __host__ __device__ static Patches<Rows> patches(const Product& product) {
    return Patches<Rows>(product, kStrips, kClusterBlocks);
  }
};

#if SLOOP_HOPPER_CODE

constexpr int kStageGroups = kStageBlocks * kGroupsPerBlock;

template <typename Shape>
struct Pipeline {
  typename Shape::Stage stages[Shape::kStages];
  hopper::Barrier filled[Shape::kStages];
  hopper::Barrier emptied[Shape::kStages];
};

// A thread block's work. If the columns are in parts, it has one part of one patch.
template <typename Shape>
struct Work {
  __device__ Work(const Product& product, const Schedule& schedule)
      : patches(Shape::patches(product)) {
    const unsigned parts = Shape::kSplitsColumns ? schedule.column_parts : 1;
    const unsigned steps = divide_up(product.weight.blocks, kStageBlocks);
    first_patch = static_cast<int>(blockIdx.x / parts);
    first_step = static_cast<int>(blockIdx.x % parts * steps / parts);
    end_step = static_cast<int>((blockIdx.x % parts + 1) * steps / parts);
  }

  Patches<Shape::kRows> patches;
  int first_patch;
  int first_step;
  int end_step;
};

template <typename Shape>
__device__ void produce(const Product& product, const ProductMaps& maps, const Schedule& schedule,
                        Pipeline<Shape>& pipeline) {
  const Work<Shape> work(product, schedule);
  const auto copy_weights = [&](int stage, Patch patch, int step) {
    pipeline.filled[stage].arrive_expecting(Shape::kStageBytes);
    const int first = static_cast<int>(blockIdx.x % Shape::kClusterBlocks) * Shape::kFetchedStrips;
    const uint32_t weights = shared_address(pipeline.stages[stage].weights[first]);
    const int3 corner = {0, step * kStageBlocks * kTilesPerBlock, patch.first_strip + first};
    if constexpr (Shape::kClusterBlocks > 1) {
      hopper::copy_box_to_all<Shape::kClusterBlocks>(weights, &maps.weights, corner,
                                                     pipeline.filled[stage]);
    } else if (schedule.streams) {
      hopper::stream_box(weights, &maps.weights, corner, pipeline.filled[stage]);
    } else {
      hopper::copy_box(weights, &maps.weights, corner, pipeline.filled[stage]);
    }
  };
  // The first weights come while the input is still being rounded.
  hopper::prefetch_map(&maps.inputs);
  Patch patch = work.patches[work.first_patch];
  int early = min(4, work.end_step - work.first_step);
  static_assert(Shape::kStages >= 4);
  for (int stage = 0; stage < early; ++stage) {
    copy_weights(stage, patch, work.first_step + stage);
  }
  wait_for_earlier_kernels();

  hopper::RingCursor cursor;
  for (int index = work.first_patch; index < work.patches.count(); index += gridDim.x) {
    if (index > work.first_patch) {
      patch = work.patches[index];
    }
    for (int step = work.first_step; step < work.end_step; ++step) {
      if (early > 0) {
        --early;
      } else {
        pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
        copy_weights(cursor.stage, patch, step);
      }
      hopper::copy_box(shared_address(pipeline.stages[cursor.stage].inputs), &maps.inputs,
                       {step * kStageColumns / 2, patch.first_row, 0},
                       pipeline.filled[cursor.stage]);
      cursor.advance(Shape::kStages);
    }
  }
  // A block must not end while another has yet to arrive on its barriers.
  if constexpr (Shape::kClusterBlocks > 1) {
    for (int stage = 0; stage < Shape::kStages; ++stage, cursor.advance(Shape::kStages)) {
      pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
    }
  }
}

// As multiply_steps() of tiled_hopper.cu, for the same tile of one block or more.
template <typename Weights, int Groups, int Count>
__device__ __forceinline__ void multiply_groups(const Weights& weights, const std::byte* bytes,
                                                uint32_t (&left)[Groups][4], uint64_t inputs,
                                                float (&sums)[Count]) {
#pragma unroll
  for (int block = 0; block < Groups / kGroupsPerBlock; ++block) {
    typename Weights::Tile tile;
    tile.load(bytes + block * tile.kBlockBytes, lane_index());
#pragma unroll
    for (int group = 0; group < kGroupsPerBlock; ++group) {
      weights.decode(tile, group, left[kGroupsPerBlock * block + group]);
    }
  }
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    hopper::pin_registers(left[group]);
  }
  hopper::begin_products();
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    hopper::multiply_fp8_async(sums, left[group], inputs + 2 * group);
  }
  hopper::commit_products();
  hopper::wait_for_products<1>();
}

template <typename Shape>
__device__ void consume(const Product& product, const RoundedInput& input, const Schedule& schedule,
                        Pipeline<Shape>& pipeline, int warp) {
  const Work<Shape> work(product, schedule);
  hopper::RingCursor cursor;
  const auto release = [&](int stage) {
    if constexpr (Shape::kClusterBlocks > 1) {
      if (lane_index() < Shape::kClusterBlocks) {
        hopper::arrive_in(lane_index(), pipeline.emptied[stage]);
      }
    } else if (lane_index() == 0) {
      pipeline.emptied[stage].arrive();
    }
  };

  for (int index = work.first_patch; index < work.patches.count(); index += gridDim.x) {
    const Patch patch = work.patches[index];
    const int strip = min(patch.first_strip + warp, product.weight.strips - 1);
    // The epilogue would otherwise wait for memory, with the tensor cores idle.
    if (product.weight.factors != nullptr) {
      prefetch_to_l2(product.weight.factors + strip * kQuadsPerStrip);
    }
    if (product.bias != nullptr) {
      prefetch_to_l2(product.bias + strip * kStripRows);
    }
    const typename Shape::Weights weights(product.weight, strip);
    wait_for_earlier_kernels();
    const RowScales<Shape::kRows> scales(input, patch.first_row, product.input.rows);
    StripSums<Shape::kRows> sums;
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    // The tallest sums leave registers for one block at a time.
    constexpr int kGroups = Shape::kRows > 160 ? kGroupsPerBlock : kStageGroups;
    uint32_t left[kTilesPerBlock][kGroups][4];
    int previous_stage = 0;
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; ++step) {
      const auto& stage = pipeline.stages[cursor.stage];
      pipeline.filled[cursor.stage].wait(cursor.parity);
#pragma unroll
      for (int first = 0; first < kStageGroups; first += kGroups) {
        const uint64_t inputs = hopper::describe_tile(shared_address(stage.inputs)) + 2 * first;
        const std::byte* bytes = stage.weights[warp][first / kGroupsPerBlock];
        multiply_groups(weights, bytes, left[0], inputs, sums.tiles[0]);
        if (first == 0 && step > work.first_step) {
          release(previous_stage);
        }
        multiply_groups(weights, bytes + Shape::Tile::kTileBytes, left[1], inputs, sums.tiles[1]);
      }
      previous_stage = cursor.stage;
      cursor.advance(Shape::kStages);
    }
    hopper::wait_for_products<0>();
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    release(previous_stage);

    scales.apply(weights.scales(), sums);
    if (schedule.column_parts == 1) {
      sums.write(product, patch.first_strip + warp, patch.first_row);
    } else if constexpr (Shape::kSplitsColumns) {
      write_part(product, schedule, sums, patch, warp, Fp8PartCounts());
    }
  }
}

#endif  // SLOOP_HOPPER_CODE

template <typename Shape>
__global__ __launch_bounds__(Shape::kThreads,
                             1) void fp8_hopper_kernel(const __grid_constant__ Product product,
                                                       const RoundedInput input,
                                                       const __grid_constant__ ProductMaps maps,
                                                       const __grid_constant__ Schedule schedule) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& pipeline = *reinterpret_cast<Pipeline<Shape>*>(shared_bytes);
  static_assert(sizeof(pipeline) == Shape::kSharedBytes);
  if (threadIdx.x < Shape::kStages) {
    pipeline.filled[threadIdx.x].initialize(1);
    pipeline.emptied[threadIdx.x].initialize(Shape::kStrips * Shape::kClusterBlocks);
    hopper::publish_barriers();
  }
  __syncthreads();
  if constexpr (Shape::kClusterBlocks > 1) {
    hopper::sync_cluster();
  }
  release_next_kernel();

  const int warp = warp_index();
  if (warp >= Shape::kStrips) {
    if constexpr (Shape::kMovesRegisters) {
      hopper::shrink_registers<40>();
    }
    if (threadIdx.x == Shape::kMultipliers) {
      produce(product, maps, schedule, pipeline);
    }
  } else {
    if constexpr (Shape::kMovesRegisters) {
      hopper::grow_registers<232>();
    }
    consume(product, input, schedule, pipeline, warp);
  }
#endif
}

template <typename Shape>
void launch_patches(const Context& context, const Product& product, const RoundedInput& input,
                    int parts) {
  const PackedMatrix& matrix = product.weight;
  // The copy engine is told of half as many columns, twice as wide.
  const Tensor pairs = {.data = input.codes,
                        .type = ScalarType::bf16,
                        .rows = product.input.rows,
                        .columns = input.stride / 2,
                        .stride = input.stride / 2};
  const ProductMaps maps = {
      .inputs = map_activations(pairs, Shape::kRows),
      .weights =
          map_tiles(matrix.data, Shape::Tile::kTileBytes,
                    {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                    {.rows = Shape::kFetchedStrips, .tiles = kStageBlocks * kTilesPerBlock})};
  Schedule schedule = {.strips = Shape::kStrips, .column_parts = parts};
  schedule.streams = product.input.rows <= 1024;
  schedule.part_sums = reinterpret_cast<uint2*>(context.take_scratch(tiled_scratch_bytes(context)));
  schedule.counters = context.counters;
  const int blocks = Shape::patches(product).count() * parts;
  launch(context, fp8_hopper_kernel<Shape>,
         {.grid = std::min(blocks,
                           context.multiprocessors / Shape::kClusterBlocks * Shape::kClusterBlocks),
          .block = Shape::kThreads,
          .shared_bytes = Shape::kSharedBytes,
          .cluster = Shape::kClusterBlocks},
         product, input, maps, schedule);
}

// Finds the patch shape and the number of parts that should take the least time.
class Chooser {
 public:
  Chooser(const Context& context, const Product& product) : context_(context), product_(product) {}

  template <typename Shape>
  void consider() {
    const int steps = divide_up(product_.weight.blocks, kStageBlocks);
    const int patches = Shape::patches(product_).count();
    const bool splits =
        Shape::kSplitsColumns && !context_.batch_invariant && product_.ending == Ending::add;
    const int most_parts = std::min<int>(
        {static_cast<int>(Fp8PartCounts::size()) + 1, steps, context_.multiprocessors / patches});
    for (int parts = 1; parts <= (splits ? std::max(most_parts, 1) : 1); ++parts) {
      const int64_t rounds = divide_up(patches, context_.multiprocessors);
      const int64_t cost = rounds * cycles<Shape>(divide_up(steps, parts), parts);
      if (cost < least_cost_) {
        least_cost_ = cost;
        launch_ = launch_patches<Shape>;
        parts_ = parts;
      }
    }
  }

  void launch_cheapest(const RoundedInput& input) const {
    launch_(context_, product_, input, parts_);
  }

 private:
  // For one part of one patch, as fitted to an H100. FP8 weights wait for L2 rather than for the
  // tensor cores, and q4 adds its decoding.
  template <typename Shape>
  static int64_t cycles(int steps, int parts) {
    constexpr int kBytesPerCycle = 32;
    constexpr int kDecoding = Shape::Tile::kFormat == WeightFormat::q4 ? 110 * Shape::kStrips : 0;
    const int multiplying = Shape::kStrips * Shape::kRows;
    const int step = std::max(multiplying + kDecoding, Shape::kStageBytes / kBytesPerCycle);
    return int64_t{steps} * step + 16 * Shape::kRows + (parts > 1 ? 3000 + 5 * multiplying : 0);
  }

  const Context& context_;
  const Product& product_;
  int64_t least_cost_ = INT64_MAX;
  void (*launch_)(const Context&, const Product&, const RoundedInput&, int) = nullptr;
  int parts_ = 1;
};

}  // namespace

void multiply_on_hopper(const Context& context, const Product& product, const RoundedInput& input) {
  Chooser chooser(context, product);
  if (product.format == WeightFormat::q4) {
    chooser.consider<Design<Q4AsFp8Weights, 2, 160>>();
    chooser.consider<Design<Q4AsFp8Weights, 2, 128>>();
    chooser.consider<Design<Q4AsFp8Weights, 2, 80>>();
    chooser.consider<Design<Q4AsFp8Weights, 1, 40>>();
  } else if (product.input.rows >= kLeastUnpackingRows && context.batch_invariant) {
    chooser.consider<Design<Fp8Weights, 2, 176, Teamwork::shares_weights>>();
    chooser.consider<Design<Fp8Weights, 2, 160, Teamwork::shares_weights>>();
  } else {
    chooser.consider<Design<Fp8Weights, 2, 176, Teamwork::splits_columns>>();
    chooser.consider<Design<Fp8Weights, 2, 136, Teamwork::splits_columns>>();
    chooser.consider<Design<Fp8Weights, 2, 80>>();
    chooser.consider<Design<Fp8Weights, 1, 128, Teamwork::splits_columns>>();
    chooser.consider<Design<Fp8Weights, 1, 96>>();
    chooser.consider<Design<Fp8Weights, 1, 72>>();
    chooser.consider<Design<Fp8Weights, 1, 40>>();
  }
  chooser.launch_cheapest(input);
}

}  // namespace sloop::cuda::eight_bit
