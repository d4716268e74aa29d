// The FP8 product on Hopper. It runs as tiled_hopper.cu does, with stages of two blocks.
//
// A policy's products have about 500 rows, and so only a round or a few of patches. The patches
// come in many shapes, so that those rounds fill the card. A deep matrix with few outputs is also
// split by columns among the blocks of a cluster, which add up their sums through shared memory.

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "backends/cuda/linear/eight_bit/wgmma_fp8.cuh"
#include "backends/cuda/tensor_map.h"

namespace sloop::cuda::eight_bit {
namespace {

constexpr int kStageColumns = RoundedInput::kColumnMultiple;
constexpr int kStageBlocks = kStageColumns / kBlockColumns;
constexpr int kMostSplits = 3;  // The card has no room for a whole round of larger clusters.

// A patch is one strip for each multiplying warp, by some rows of the input.
template <typename WeightsType, int Warpgroups, int Rows>
struct Design {
  using Weights = WeightsType;
  using Tile = typename Weights::Tile;
  static constexpr int kRows = Rows;
  static constexpr int kStrips = Warpgroups * hopper::kWarpgroupSize / kWarpSize;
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
};

#if SLOOP_HOPPER_CODE

template <typename Shape>
struct Pipeline {
  typename Shape::Stage stages[Shape::kStages];
  hopper::Barrier filled[Shape::kStages];
  hopper::Barrier emptied[Shape::kStages];
};

// A thread block's work. The grid is [splits, blocks that take different patches].
template <typename Shape>
struct Work {
  __device__ explicit Work(const Product& product)
      : patches(product, Shape::kStrips, Shape::kRows) {
    const unsigned steps = divide_up(product.weight.blocks, kStageBlocks);
    first_step = static_cast<int>(blockIdx.x * steps / gridDim.x);
    end_step = static_cast<int>((blockIdx.x + 1) * steps / gridDim.x);
  }

  // Calls visit(first strip, first row).
  template <typename Visitor>
  __device__ void for_each_patch(Visitor visit) const {
    for (int index = static_cast<int>(blockIdx.y); index < patches.count(); index += gridDim.y) {
      const int2 place = patches[index];
      visit(place.x * Shape::kStrips, place.y * Shape::kRows);
    }
  }

  PatchGrid patches;
  int first_step;
  int end_step;
};

template <typename Shape>
__device__ void produce(const Product& product, const ProductMaps& maps,
                        Pipeline<Shape>& pipeline) {
  const Work<Shape> work(product);
  const auto fetch_weights = [&](int stage, int step, int first_strip) {
    pipeline.filled[stage].arrive_expecting(Shape::kStageBytes);
    hopper::copy_box(shared_address(pipeline.stages[stage].weights), &maps.weights,
                     {0, step * kStageBlocks * kTilesPerBlock, first_strip},
                     pipeline.filled[stage]);
  };
  // The first weights come while the input is still being rounded.
  int early = min(Shape::kStages, work.end_step - work.first_step);
  for (int stage = 0; stage < early; ++stage) {
    fetch_weights(stage, work.first_step + stage,
                  work.patches[static_cast<int>(blockIdx.y)].x * Shape::kStrips);
  }
  wait_for_earlier_kernels();

  hopper::RingCursor cursor;
  work.for_each_patch([&](int first_strip, int first_row) {
    for (int step = work.first_step; step < work.end_step; ++step) {
      if (early > 0) {
        --early;
      } else {
        pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
        fetch_weights(cursor.stage, step, first_strip);
      }
      hopper::copy_box(shared_address(pipeline.stages[cursor.stage].inputs), &maps.inputs,
                       {step * kStageColumns / 2, first_row, 0}, pipeline.filled[cursor.stage]);
      cursor.advance(Shape::kStages);
    }
  });
}

// As multiply_tile() of tiled_hopper.cu, for the same tile of both blocks.
template <typename Weights, int Count>
__device__ __forceinline__ void multiply_stage_tile(const Weights& weights, const std::byte* bytes,
                                                    uint32_t (&left)[4][4], uint64_t inputs,
                                                    float (&sums)[Count]) {
#pragma unroll
  for (int block = 0; block < kStageBlocks; ++block) {
    typename Weights::Tile tile;
    tile.load(bytes + block * tile.kBlockBytes, lane_index());
#pragma unroll
    for (int group = 0; group < kGroupsPerBlock; ++group) {
      weights.decode(tile, group, left[kGroupsPerBlock * block + group]);
    }
  }
#pragma unroll
  for (uint32_t(&fours)[4] : left) {
    hopper::pin_registers(fours);
  }
  hopper::begin_products();
#pragma unroll
  for (int group = 0; group < kStageBlocks * kGroupsPerBlock; ++group) {
    hopper::multiply_fp8_async(sums, left[group], inputs + 2 * group);
  }
  hopper::commit_products();
  hopper::wait_for_products<1>();
}

// Of the cluster's threads that have not ended.
__device__ __forceinline__ void sync_splits() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ __forceinline__ void store_in_split(int split, const float4* place, float4 values) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " st.shared::cluster.v4.f32 [remote], {%2, %3, %4, %5}; }" ::"r"(shared_address(place)),
      "r"(split), "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w)
      : "memory");
}

// Lane rows are dealt to the splits in turn. Each gets the others' sums of its own, in the memory
// of its stages, and finishes them.
template <typename Shape>
__device__ void write_split(const Product& product, const StripSums<Shape::kRows>& sums, int strip,
                            int first_row, Pipeline<Shape>& pipeline) {
  constexpr int kLaneRows = StripSums<Shape::kRows>::kLaneRows;
  constexpr int kRowsInFlight = divide_up(kLaneRows, kMostSplits);
  auto* received = reinterpret_cast<float4(*)[Shape::kMultipliers]>(pipeline.stages);
  static_assert((kLaneRows + kMostSplits) * sizeof(*received) <= sizeof(pipeline.stages));
  const int splits = static_cast<int>(gridDim.x);
  const int own = static_cast<int>(blockIdx.x);
  const QuadWriter writer(product, strip * kQuadsPerStrip + lane_index() / 4);

  sync_splits();
  int owner = 0;
#pragma unroll
  for (int lane_row = 0; lane_row < kLaneRows; ++lane_row) {
    store_in_split(owner, &received[lane_row - owner + own][threadIdx.x], sums.quad(lane_row));
    owner = owner + 1 == splits ? 0 : owner + 1;
  }
  sync_splits();

#pragma unroll 1
  for (int first = own; first < kLaneRows; first += kRowsInFlight * splits) {
    const auto row_of = [&](int index) {
      const int lane_row = first + index * splits;
      return lane_row < kLaneRows ? first_row + sums.row(lane_row) : product.output.rows;
    };
    uint2 residuals[kRowsInFlight];
#pragma unroll
    for (int index = 0; index < kRowsInFlight; ++index) {
      residuals[index] = writer.load_residual(row_of(index));
    }
#pragma unroll
    for (int index = 0; index < kRowsInFlight; ++index) {
      const int lane_row = first + index * splits;
      float4 total = {};
#pragma unroll
      for (int split = 0; split < kMostSplits; ++split) {
        if (split < splits && lane_row < kLaneRows) {
          const float4 part = received[lane_row - own + split][threadIdx.x];
          total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        }
      }
      writer.write(row_of(index), total, residuals[index]);
    }
  }
}

template <typename Shape, bool Split>
__device__ void consume(const Product& product, const RoundedInput& input,
                        Pipeline<Shape>& pipeline, int warp) {
  const Work<Shape> work(product);
  hopper::RingCursor cursor;
  const auto release = [&](int stage) {
    if (lane_index() == 0) {
      pipeline.emptied[stage].arrive();
    }
  };
  wait_for_earlier_kernels();

  work.for_each_patch([&](int first_strip, int first_row) {
    const int strip = first_strip + warp;
    const typename Shape::Weights weights(product.weight, min(strip, product.weight.strips - 1));
    const RowScales<Shape::kRows> scales(input, first_row, product.input.rows);
    StripSums<Shape::kRows> sums;
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    uint32_t left[kTilesPerBlock][4][4];
    int previous_stage = 0;
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; ++step) {
      const auto& stage = pipeline.stages[cursor.stage];
      pipeline.filled[cursor.stage].wait(cursor.parity);
      const uint64_t inputs = hopper::describe_tile(shared_address(stage.inputs));
      const std::byte* bytes = stage.weights[warp][0];
      multiply_stage_tile(weights, bytes, left[0], inputs, sums.tiles[0]);
      if (step > work.first_step) {
        release(previous_stage);
      }
      multiply_stage_tile(weights, bytes + Shape::Tile::kTileBytes, left[1], inputs, sums.tiles[1]);
      previous_stage = cursor.stage;
      cursor.advance(Shape::kStages);
    }
    hopper::wait_for_products<0>();
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    release(previous_stage);

    scales.apply(weights.scales(), sums);
    if constexpr (Split) {
      write_split(product, sums, strip, first_row, pipeline);
    } else {
      sums.write(product, strip, first_row);
    }
  });
}

#endif  // SLOOP_HOPPER_CODE

// With `Split`, each cluster takes one patch.
template <typename Shape, bool Split>
__global__ __launch_bounds__(Shape::kThreads,
                             1) void fp8_hopper_kernel(const __grid_constant__ Product product,
                                                       const RoundedInput input,
                                                       const __grid_constant__ ProductMaps maps) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& pipeline = *reinterpret_cast<Pipeline<Shape>*>(shared_bytes);
  static_assert(sizeof(pipeline) == Shape::kSharedBytes);
  if (threadIdx.x < Shape::kStages) {
    pipeline.filled[threadIdx.x].initialize(1);
    pipeline.emptied[threadIdx.x].initialize(Shape::kStrips);
    hopper::publish_barriers();
  }
  __syncthreads();
  release_next_kernel();

  const int warp = warp_index();
  if (warp >= Shape::kStrips) {
    if constexpr (Shape::kMovesRegisters) {
      hopper::shrink_registers<40>();
    }
    if (threadIdx.x == Shape::kMultipliers) {
      produce(product, maps, pipeline);
    }
  } else {
    if constexpr (Shape::kMovesRegisters) {
      hopper::grow_registers<232>();
    }
    consume<Shape, Split>(product, input, pipeline, warp);
  }
#endif
}

template <typename Shape, bool Split>
void launch_patches(const Context& context, const Product& product, const RoundedInput& input,
                    int splits) {
  const PackedMatrix& matrix = product.weight;
  // The copy engine is told of half as many columns, twice as wide.
  const Tensor pairs = {.data = input.codes,
                        .type = ScalarType::bf16,
                        .rows = product.input.rows,
                        .columns = input.stride / 2,
                        .stride = input.stride / 2};
  const ProductMaps maps = {
      .inputs = map_activations(pairs, Shape::kRows),
      .weights = map_tiles(matrix.data, Shape::Tile::kTileBytes,
                           {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                           {.rows = Shape::kStrips, .tiles = kStageBlocks * kTilesPerBlock})};
  const int patches = PatchGrid(product, Shape::kStrips, Shape::kRows).count();
  launch(context, fp8_hopper_kernel<Shape, Split>,
         {.grid = dim3(splits, Split ? patches : std::min(patches, context.multiprocessors)),
          .block = Shape::kThreads,
          .shared_bytes = Shape::kSharedBytes,
          .cluster = splits},
         product, input, maps);
}

// Finds the patch shape and the number of splits that should take the least time.
class Chooser {
 public:
  Chooser(const Context& context, const Product& product) : context_(context), product_(product) {}

  template <typename Shape, bool Split = false>
  void consider() {
    const int steps = divide_up(product_.weight.blocks, kStageBlocks);
    for (int splits = Split ? 2 : 1; splits <= std::min(steps, Split ? kMostSplits : 1); ++splits) {
      const int64_t cost = cycles<Shape>(divide_up(steps, splits), splits);
      if (cost < least_cost_) {
        least_cost_ = cost;
        launch_ = launch_patches<Shape, Split>;
        splits_ = splits;
      }
    }
  }

  void launch_cheapest(const RoundedInput& input) const {
    launch_(context_, product_, input, splits_);
  }

 private:
  template <typename Shape>
  [[nodiscard]] int64_t cycles(int steps, int splits) const {
    constexpr int kBytesPerCycle = 32;  // From L2 to each multiprocessor, when all ask.
    const int multiplying = Shape::kStrips * Shape::kRows;
    const int step = std::max(multiplying, Shape::kStageBytes / kBytesPerCycle);
    const int ending = 1000 + 2 * multiplying + (splits > 1 ? 6000 + 6 * multiplying : 0);
    const int blocks = PatchGrid(product_, Shape::kStrips, Shape::kRows).count() * splits;
    return int64_t{divide_up(blocks, context_.multiprocessors)} * (steps * step + ending);
  }

  const Context& context_;
  const Product& product_;
  int64_t least_cost_ = INT64_MAX;
  void (*launch_)(const Context&, const Product&, const RoundedInput&, int) = nullptr;
  int splits_ = 1;
};

}  // namespace

void multiply_on_hopper(const Context& context, const Product& product, const RoundedInput& input) {
  Chooser chooser(context, product);
  if (product.format == WeightFormat::q4) {
    chooser.consider<Design<Q4AsFp8Weights, 2, 160>>();
    chooser.consider<Design<Q4AsFp8Weights, 2, 128>>();
    chooser.consider<Design<Q4AsFp8Weights, 2, 80>>();
    chooser.consider<Design<Q4AsFp8Weights, 1, 40>>();
  } else {
    chooser.consider<Design<Fp8Weights, 2, 136>>();
    chooser.consider<Design<Fp8Weights, 2, 80>>();
    chooser.consider<Design<Fp8Weights, 1, 128>>();
    chooser.consider<Design<Fp8Weights, 1, 96>>();
    chooser.consider<Design<Fp8Weights, 1, 72>>();
    chooser.consider<Design<Fp8Weights, 1, 40>>();
    if (!context.batch_invariant) {
      chooser.consider<Design<Fp8Weights, 2, 136>, /*Split=*/true>();
    }
  }
  chooser.launch_cheapest(input);
}

}  // namespace sloop::cuda::eight_bit
