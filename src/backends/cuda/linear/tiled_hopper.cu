// The product for prompt rows on Hopper. Blocks stay resident and take patch after patch. One
// thread keeps the copy engine busy, and one or two warpgroups decode the weights in registers,
// straight into the left operand of wgmma, so no expanded copy of a matrix ever exists.

#include <algorithm>
#include <limits>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/schedule.cuh"
#include "backends/cuda/tensor_map.h"
#include "backends/cuda/wgmma.cuh"

namespace sloop::cuda {
namespace {

constexpr int kMostStages = 12;

// A stage is a PatchStage that ends after the patch's strips.
template <typename Tile, int Rows>
__host__ __device__ int stage_bytes(const Schedule& schedule) {
  return sizeof(PatchStage<Tile, Rows>::inputs) + schedule.strips * Tile::kBlockBytes;
}

constexpr int kBarrierBytes = 1024;
constexpr int kMostPatchRows = 176;

// A low patch takes no more registers and shared memory than it needs, so that the small kernel
// which follows a product can start beside it.
template <int Rows>
constexpr int kConsumerRegisters = Rows <= 96 ? 160 : 232;
constexpr int kProducerRegisters = 40;
template <int Rows>
constexpr int kStageKib = Rows <= 96 ? 210 : 224;

// Each height and count takes seconds to compile, so only the usual formats have them all.
template <typename Tile>
constexpr bool kHasEveryHeight =
    Tile::kFormat == WeightFormat::bf16 || Tile::kFormat == WeightFormat::q4;
template <typename Tile>
constexpr bool kSplitsColumns =
    Tile::kFormat == WeightFormat::bf16 || Tile::kFormat == WeightFormat::fp8;
using PartCounts = std::integer_sequence<int, 2, 3, 4, 5>;

#if SLOOP_HOPPER_CODE

template <typename Tile, int Rows>
struct alignas(kBarrierBytes) Pipeline {
  hopper::Barrier filled[kMostStages];
  hopper::Barrier emptied[kMostStages];

  // The stages follow the barriers.
  __device__ PatchStage<Tile, Rows>& stage(const Schedule& schedule, int index) {
    const int stride = round_up(stage_bytes<Tile, Rows>(schedule), kBarrierBytes);
    return *reinterpret_cast<PatchStage<Tile, Rows>*>(reinterpret_cast<std::byte*>(this + 1) +
                                                      index * stride);
  }
};

template <typename Tile, int Rows>
__device__ void produce(const Product& product, const ProductMaps& maps, const Schedule& schedule,
                        Pipeline<Tile, Rows>& pipeline) {
  const Tasks<Rows> tasks(product, schedule);
  const auto copy_weights = [&](int stage, Patch patch, int block) {
    pipeline.filled[stage].arrive_expecting(stage_bytes<Tile, Rows>(schedule));
    const uint32_t weights = shared_address(pipeline.stage(schedule, stage).weights);
    const int3 corner = {0, block * kTilesPerBlock, patch.first_strip};
    if (schedule.streams) {
      hopper::stream_box(weights, &maps.weights, corner, pipeline.filled[stage]);
    } else {
      hopper::copy_box(weights, &maps.weights, corner, pipeline.filled[stage]);
    }
  };

  // More stages than this ahead of the wait would hold up the first inputs.
  constexpr int kEarlyStages = 3;
  hopper::prefetch_map(&maps.inputs);
  int early = -1;
  hopper::RingCursor cursor;
  for (int index = static_cast<int>(blockIdx.x); index < tasks.count(); index += gridDim.x) {
    const Task task = tasks[index];
    if (early < 0) {
      for (early = 0; early < min(kEarlyStages, task.end - task.first); ++early) {
        copy_weights(early, task.patch, task.first + early);
      }
      wait_for_earlier_kernels();
    }
    for (int block = task.first; block < task.end; ++block, cursor.advance(schedule.stages)) {
      if (early > 0) {
        --early;
      } else {
        pipeline.emptied[cursor.stage].wait(cursor.parity ^ 1);
        copy_weights(cursor.stage, task.patch, block);
      }
      hopper::copy_box(shared_address(pipeline.stage(schedule, cursor.stage).inputs), &maps.inputs,
                       {block * kBlockColumns, task.patch.first_row, 0},
                       pipeline.filled[cursor.stage]);
    }
  }
}

// Decodes some steps of a tile and starts their products. On return the other tile's products,
// started before these, have ended, and so its operand registers are free. The tile is read only
// here, so that the compiler cannot fill these registers while earlier products still read them.
template <typename Tile, int Steps, int Count>
__device__ __forceinline__ void multiply_steps(const std::byte* weights, int first,
                                               uint32_t (&left)[Steps][4], uint64_t inputs,
                                               float (&sums)[Count]) {
  Tile tile;
  tile.load(weights, lane_index());
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    tile.decode(first + step, left[step]);
    hopper::pin_registers(left[step]);
  }
  hopper::begin_products();
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    hopper::multiply_async(sums, left[step], inputs + 2 * (first + step));
  }
  hopper::commit_products();
  hopper::wait_for_products<1>();
}

template <typename Tile, int Rows>
__device__ void consume(const Product& product, const Schedule& schedule,
                        Pipeline<Tile, Rows>& pipeline, int warp) {
  const Tasks<Rows> tasks(product, schedule);
  hopper::RingCursor cursor;
  const auto release = [&](int stage) {
    if (lane_index() == 0) {
      pipeline.emptied[stage].arrive();
    }
  };
  wait_for_earlier_kernels();
  for (int index = static_cast<int>(blockIdx.x); index < tasks.count(); index += gridDim.x) {
    const auto [patch, first_block, end_block] = tasks[index];
    const int blocks = end_block - first_block;
    if (const int output = (patch.first_strip + warp) * kStripRows;
        product.bias != nullptr && output < product.output.columns) {
      prefetch_to_l2(product.bias + output);
    }
    StripSums<Rows> sums;
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    // The tallest sums leave registers for half a tile at a time.
    constexpr int kSteps = Rows < kMostPatchRows ? kStepsPerBlock : kStepsPerBlock / 2;
    uint32_t left[kTilesPerBlock][kSteps][4];
    int previous_stage = 0;
#pragma unroll 1
    for (int block = 0; block < blocks; ++block, cursor.advance(schedule.stages)) {
      const auto& stage = pipeline.stage(schedule, cursor.stage);
      pipeline.filled[cursor.stage].wait(cursor.parity);
      const uint64_t inputs = hopper::describe_tile(shared_address(stage.inputs));
#pragma unroll
      for (int first = 0; first < kStepsPerBlock; first += kSteps) {
        multiply_steps<Tile>(stage.weights[warp], first, left[0], inputs, sums.tiles[0]);
        if (first == 0 && block > 0) {
          release(previous_stage);
        }
        multiply_steps<Tile>(stage.weights[warp] + Tile::kTileBytes, first, left[1], inputs,
                             sums.tiles[1]);
      }
      previous_stage = cursor.stage;
    }
    hopper::wait_for_products<0>();
    hopper::pin_registers(sums.tiles[0]);
    hopper::pin_registers(sums.tiles[1]);
    release(previous_stage);
    if (schedule.column_parts == 1) {
      sums.write(product, patch.first_strip + warp, patch.first_row);
    } else if constexpr (kSplitsColumns<Tile>) {
      write_part(product, schedule, sums, patch, warp, PartCounts());
    }
  }
}

#endif  // SLOOP_HOPPER_CODE

template <typename Tile, int Rows>
__global__ __maxnreg__((2 * kConsumerRegisters<Rows> + kProducerRegisters) /
                       3) void tiled_hopper_kernel(const __grid_constant__ Product product,
                                                   const __grid_constant__ ProductMaps maps,
                                                   const __grid_constant__ Schedule schedule) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& pipeline = *reinterpret_cast<Pipeline<Tile, Rows>*>(shared_bytes);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < schedule.stages; ++stage) {
      pipeline.filled[stage].initialize(1);
      pipeline.emptied[stage].initialize(schedule.strips);
    }
    hopper::publish_barriers();
  }
  __syncthreads();
  release_next_kernel();

  const int warp = warp_index();
  if (warp >= schedule.strips) {
    hopper::shrink_registers<kProducerRegisters>();
    if (threadIdx.x == schedule.strips * kWarpSize) {
      produce(product, maps, schedule, pipeline);
    }
  } else {
    hopper::grow_registers<kConsumerRegisters<Rows>>();
    consume(product, schedule, pipeline, warp);
  }
#endif
}

template <typename Tile, int Rows>
void launch_tiled(const Context& context, const Product& product, Schedule schedule) {
  const PackedMatrix& matrix = product.weight;
  const ProductMaps maps = {
      .inputs = map_activations(product.input, Rows),
      .weights = map_tiles(matrix.data, Tile::kTileBytes,
                           {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                           {.rows = schedule.strips, .tiles = kTilesPerBlock})};
  schedule.part_sums = reinterpret_cast<uint2*>(context.take_scratch(tiled_scratch_bytes(context)));
  schedule.counters = context.counters;
  constexpr int kMostStreamedRows = 1024;
  schedule.streams = product.input.rows <= kMostStreamedRows;
  const int stride = round_up(stage_bytes<Tile, Rows>(schedule), kBarrierBytes);
  schedule.stages = std::min(kStageKib<Rows> * 1024 / stride, kMostStages);
  launch(context, tiled_hopper_kernel<Tile, Rows>,
         {.grid = std::min(Tasks<Rows>(product, schedule).count(), context.multiprocessors),
          .block = schedule.strips * kWarpSize + hopper::kWarpgroupSize,
          .shared_bytes = static_cast<size_t>(schedule.stages * stride + kBarrierBytes)},
         product, maps, schedule);
}

struct Choice {
  void (*launch)(const Context&, const Product&, Schedule) = nullptr;
  Schedule schedule;
  int64_t cycles = std::numeric_limits<int64_t>::max();
};

// Fitted to an H100. The tensor cores take a cycle for each row, strip and block of columns, but a
// low or narrow patch waits for shared memory instead.
template <typename Tile, int Rows>
int64_t estimate_cycles(const Context& context, const Product& product, const Schedule& schedule) {
  constexpr int kDecoding = Tile::kFormat == WeightFormat::bf16 ? 64 : 192;
  const int step = schedule.strips == kPatchStrips
                       ? std::max(8 * Rows + kDecoding, 390 + 11 * Rows / 2)
                       : 230 + 5 * Rows + kDecoding / 2;
  const int ending =
      schedule.column_parts == 1 ? 16 * Rows : 3500 + (20 + 10 * schedule.column_parts) * Rows;
  const int64_t rounds = divide_up(Tasks<Rows>(product, schedule).count(), context.multiprocessors);
  return rounds * (divide_up(product.weight.blocks, schedule.column_parts) * step + ending);
}

template <typename Tile, int Rows>
void consider(const Context& context, const Product& product, Choice& best) {
  const bool splits =
      kSplitsColumns<Tile> && !context.batch_invariant && product.ending == Ending::add;
  const int most_parts = splits ? std::min<int>(PartCounts::size() + 1, product.weight.blocks) : 1;
  for (const int strips : {kPatchStrips, kPatchStrips / 2}) {
    for (int parts = 1; parts <= most_parts; ++parts) {
      const Schedule schedule = {.strips = strips, .column_parts = parts};
      if (parts > 1 && Tasks<Rows>(product, schedule).count() > context.multiprocessors) {
        break;
      }
      const int64_t cycles = estimate_cycles<Tile, Rows>(context, product, schedule);
      if (cycles < best.cycles) {
        best = {launch_tiled<Tile, Rows>, schedule, cycles};
      }
    }
  }
}

template <typename Tile, int... Rows>
void consider_each(const Context& context, const Product& product, Choice& best) {
  (consider<Tile, Rows>(context, product, best), ...);
}

}  // namespace

size_t tiled_scratch_bytes(const Context& context) {
  constexpr size_t kPatchBytes = kMostPatchRows * kPatchStrips * kStripRows * sizeof(Bf16);
  // One more, for the shares that reach past their patch.
  return context.hopper && !context.batch_invariant ? (context.multiprocessors + 1) * kPatchBytes
                                                    : 0;
}

void multiply_tiled_hopper(const Context& context, const Product& product) {
  Choice best;
  visit_format(product.format, [&]<typename Tile>(Tile) {
    consider_each<Tile, 128, 96, 64, 32>(context, product, best);
    if constexpr (kHasEveryHeight<Tile>) {
      consider_each<Tile, kMostPatchRows, 144, 80>(context, product, best);
    }
  });
  best.launch(context, product, best.schedule);
}

}  // namespace sloop::cuda
