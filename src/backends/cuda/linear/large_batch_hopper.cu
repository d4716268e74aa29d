// The product for more than sixteen generated rows on Hopper.
//
// A warpgroup multiplies a "band" of two strips, and takes the slices one after another. A "patch"
// is a few bands, which share the input as it streams past. Thread blocks take whole patches for as
// many rounds as there are enough to go round. Each patch that is left is split by slices among
// several blocks, which leave their sums in scratch memory for the last of them to add in order.

#include <algorithm>
#include <limits>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/slices.cuh"
#include "backends/cuda/tensor_map.h"
#include "backends/cuda/wgmma.cuh"

namespace sloop::cuda {
namespace {

constexpr int kBandStrips = 2;
constexpr int kBandWarps = 4;
constexpr int kMostStages = 24;
constexpr int kBarrierBytes = 1024;  // The stages that follow them need this alignment.

// Bytes of a patch's sums for one slice.
constexpr size_t sums_bytes(int rows, int bands) {
  return sizeof(float) * rows * bands * kBandStrips * kStripRows;
}

// Some successive slices of one patch.
struct Run {
  int patch;
  int first_slice;
  int end_slice;
};

struct Plan {
  int rows = 0;   // Of the input, in a patch.
  int bands = 0;  // In a patch.
  int row_groups = 0;
  int thread_blocks = 0;
  int whole_patches = 0;
  int split_patches = 0;
  int run_slices = 0;  // Of a split patch, for each thread block.

  int stages = 0;
  int stage_bytes = 0;             // One block of the input, and then that block of each strip.
  const float* factors = nullptr;  // For each row. Null without a norm.
  float4* partial_sums = nullptr;  // [split patch, warp, slice, eight rows, lane]
  uint32_t* arrivals = nullptr;    // [split patch, warp]

  __host__ __device__ int input_bytes() const {
    return rows * kBlockColumns * static_cast<int>(sizeof(Bf16));
  }
  __host__ __device__ int runs_per_patch() const { return divide_up(kSlices, run_slices); }
#if SLOOP_HOPPER_CODE
  __device__ int first_row(int patch) const { return patch % row_groups * rows; }
  __device__ int first_strip(int patch) const { return patch / row_groups * bands * kBandStrips; }
#endif

  // Calls `visit` with each of this thread block's runs. A split patch comes first, so that adding
  // it up overlaps the other blocks' work.
  template <typename Visitor>
  __device__ void for_each_run(Visitor visit) const {
    const int block = static_cast<int>(blockIdx.x);
    const int first_slice = block % runs_per_patch() * run_slices;
    const Run split = {whole_patches + block / runs_per_patch(), first_slice,
                       min(first_slice + run_slices, kSlices)};
    const bool has_split = block < split_patches * runs_per_patch();
#pragma unroll 1
    for (int patch = has_split ? block - thread_blocks : block; patch < whole_patches;
         patch += thread_blocks) {
      visit(patch < 0 ? split : Run{patch, 0, kSlices});
    }
  }
};

#if SLOOP_HOPPER_CODE

struct Barriers {
  hopper::Barrier filled[kMostStages];
  hopper::Barrier emptied[kMostStages];
};

// One thread copies the weights, which need not wait for earlier kernels, and another the input.
template <typename Copy>
__device__ void produce(const Plan& plan, int blocks, Barriers& barriers, int bytes, Copy copy) {
  hopper::RingCursor cursor;
  plan.for_each_run([&](const Run& run) {
    const int first_strip = plan.first_strip(run.patch);
    const int first_row = plan.first_row(run.patch);
    for (int slice = run.first_slice; slice < run.end_slice; ++slice) {
#pragma unroll 1
      for (int block = slice; block < blocks; block += kSlices, cursor.advance(plan.stages)) {
        hopper::Barrier& filled = barriers.filled[cursor.stage];
        barriers.emptied[cursor.stage].wait(cursor.parity ^ 1);
        filled.arrive_expecting(bytes);
        copy(cursor.stage * plan.stage_bytes, first_strip, first_row, block, filled);
      }
    }
  });
}

// A warp has half of a strip's quads: its first sixteen lanes take them from the first tile, and
// the others from the second.
template <typename Tile, int Rows>
class Consumer {
 public:
  __device__ Consumer(const Product& product, const Plan& plan, std::byte* shared, int warp)
      : product_(product),
        plan_(plan),
        barriers_(*reinterpret_cast<Barriers*>(shared)),
        stages_(shared + kBarrierBytes),
        warp_(warp) {}

  __device__ void multiply(const Run& run) {
    const bool whole = run.patch < plan_.whole_patches;
    const int split_warp = (run.patch - plan_.whole_patches) * plan_.bands * kBandWarps + warp_;
    float4* stored = plan_.partial_sums + split_warp * kSlices * kSliceSums + lane_index();
    // Only the run that starts a patch can add its slices as it goes.
    const bool adds = run.first_slice == 0;
    Sums totals = {};
#pragma unroll 1
    for (int slice = run.first_slice; slice < run.end_slice; ++slice) {
      Sums sums = {};
      multiply_slice(slice, sums);
#pragma unroll
      for (int index = 0; index < Rows / 2; ++index) {
        totals[index] = adds ? totals[index] + sums[index] : sums[index];
      }
      if (!whole && (!adds || slice + 1 == run.end_slice)) {
        store(totals, stored + slice * kSliceSums);
      }
    }
    if (!whole) {
      if (!arrives_last(plan_.arrivals[split_warp])) {
        return;
      }
      add_stored(totals, stored);
    }
    write(totals, run.patch);
  }

 private:
  using Sums = float[Rows / 2];
  static constexpr int kSliceSums = Rows / 8 * kWarpSize;  // A warp's, in vectors of four.
  static constexpr int kTileLanes = kWarpSize / kTilesPerBlock;

  __device__ static int tile_index() { return lane_index() / kTileLanes; }
  // The lane whose share of a tile this one takes.
  __device__ int tile_lane() const { return warp_ % 2 * kTileLanes + lane_index() % kTileLanes; }

  __device__ void multiply_slice(int slice, Sums& sums) {
    const std::byte* first_tile = stages_ + Rows * kBlockColumns * sizeof(Bf16) +
                                  warp_ / 2 * Tile::kBlockBytes + tile_index() * Tile::kTileBytes;
    const uint64_t first_inputs = hopper::describe_tile(shared_address(stages_));
    hopper::pin_registers(sums);
    // Warpgroups hide one another's latency. Overlapping the steps of one measured slower.
#pragma unroll 1
    for (int block = slice; block < product_.weight.blocks; block += kSlices) {
      const uint32_t offset = cursor_.stage * plan_.stage_bytes;
      barriers_.filled[cursor_.stage].wait(cursor_.parity);
      Tile tile;
      tile.load(first_tile + offset, tile_lane());
      uint32_t left[kStepsPerBlock][4];
#pragma unroll
      for (int step = 0; step < kStepsPerBlock; ++step) {
        tile.decode(step, left[step]);
        hopper::pin_registers(left[step]);
      }
      hopper::begin_products();
#pragma unroll
      for (int step = 0; step < kStepsPerBlock; ++step) {
        hopper::multiply_async(sums, left[step], first_inputs + offset / 16 + 2 * step);
      }
      hopper::commit_products();
      hopper::wait_for_products<0>();
      if (lane_index() == 0) {
        barriers_.emptied[cursor_.stage].arrive();
      }
      cursor_.advance(plan_.stages);
    }
    hopper::pin_registers(sums);
  }

  __device__ static void store(const Sums& sums, float4* destination) {
#pragma unroll
    for (int eight = 0; eight < Rows / 8; ++eight) {
      const float* four = sums + 4 * eight;
      __stcg(destination + eight * kWarpSize, float4{four[0], four[1], four[2], four[3]});
    }
  }

  __device__ bool arrives_last(uint32_t& arrivals) const {
    const auto others = static_cast<uint32_t>(plan_.runs_per_patch() - 1);
    __threadfence();
    __syncwarp();
    const uint32_t earlier = lane_index() == 0 ? atomicInc(&arrivals, others) : 0;
    const bool last = __shfl_sync(kAllLanes, earlier, 0) == others;
    __threadfence();
    return last;
  }

  __device__ void add_stored(Sums& totals, const float4* stored) const {
    // Narrow patches load several slices at once, to save trips to L2.
    constexpr int kSlicesInFlight = 128 / Rows;
#pragma unroll
    for (float& total : totals) {
      total = 0;
    }
#pragma unroll 1
    for (int first = plan_.run_slices - 1; first < kSlices; first += kSlicesInFlight) {
#pragma unroll
      for (int slice = first; slice < first + kSlicesInFlight; ++slice) {
#pragma unroll
        for (int eight = 0; eight < Rows / 8; ++eight) {
          const float4 next =
              slice < kSlices ? __ldcg(stored + slice * kSliceSums + eight * kWarpSize) : float4{};
          totals[4 * eight] += next.x;
          totals[4 * eight + 1] += next.y;
          totals[4 * eight + 2] += next.z;
          totals[4 * eight + 3] += next.w;
        }
      }
    }
  }

  // A lane has half a quad for two rows, and trades with its twin for a whole quad of one row.
  __device__ void write(const Sums& totals, int patch) const {
    constexpr int kInFlight = 4;
    const int strip = plan_.first_strip(patch) + warp_ / 2;
    const QuadWriter writer(product_, strip * kQuadsPerStrip + tile_lane() / 4);
    const bool second = tile_index() == 1;
    const int first_row = plan_.first_row(patch) + StripSums<8>::row(tile_index());
#pragma unroll
    for (int first = 0; first < Rows / 8; first += kInFlight) {
      uint2 residuals[kInFlight];
      float factors[kInFlight];
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        residuals[index] = writer.load_residual(first_row + 8 * (first + index));
        factors[index] = factor(first_row + 8 * (first + index));
      }
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        const float* four = totals + 4 * (first + index);
        const float upper = __shfl_xor_sync(kAllLanes, second ? four[0] : four[1], kTileLanes);
        const float lower = __shfl_xor_sync(kAllLanes, second ? four[2] : four[3], kTileLanes);
        const float4 quad = second ? float4{upper, lower, four[1], four[3]}
                                   : float4{four[0], four[2], upper, lower};
        writer.write(first_row + 8 * (first + index), scale_quad(quad, factors[index]),
                     residuals[index]);
      }
    }
  }

  __device__ float factor(int row) const {
    return plan_.factors != nullptr && row < product_.input.rows ? __ldcg(plan_.factors + row) : 1;
  }

  const Product& product_;
  const Plan& plan_;
  Barriers& barriers_;
  const std::byte* stages_;
  int warp_;
  hopper::RingCursor cursor_;
};

#endif  // SLOOP_HOPPER_CODE

constexpr int thread_count(int bands) {
  return (bands * kBandWarps + 2) * kWarpSize;
}

template <typename Tile, int Rows>
__global__ __launch_bounds__(thread_count(most_bands(Rows)),
                             1) void large_batch_kernel(const __grid_constant__ Product product,
                                                        const __grid_constant__ Plan plan,
                                                        const __grid_constant__ ProductMaps maps) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto& barriers = *reinterpret_cast<Barriers*>(shared_bytes);
  const int consumer_warps = plan.bands * kBandWarps;
  if (threadIdx.x < plan.stages) {
    barriers.filled[threadIdx.x].initialize(2);
    barriers.emptied[threadIdx.x].initialize(consumer_warps);
    hopper::publish_barriers();
  }
  __syncthreads();
  release_next_kernel();

  const int warp = warp_index();
  const uint32_t stages = shared_address(shared_bytes + kBarrierBytes);
  if (warp < consumer_warps) {
    wait_for_earlier_kernels();
    Consumer<Tile, Rows> consumer(product, plan, shared_bytes, warp);
    plan.for_each_run([&](const Run& run) { consumer.multiply(run); });
  } else if (lane_index() == 0 && warp == consumer_warps) {
    produce(plan, product.weight.blocks, barriers, plan.bands * kBandStrips * Tile::kBlockBytes,
            [&](int offset, int first_strip, int, int block, hopper::Barrier& filled) {
              hopper::stream_box(stages + offset + plan.input_bytes(), &maps.weights,
                                 {0, block * kTilesPerBlock, first_strip}, filled);
            });
  } else if (lane_index() == 0) {
    wait_for_earlier_kernels();
    produce(plan, product.weight.blocks, barriers, plan.input_bytes(),
            [&](int offset, int, int first_row, int block, hopper::Barrier& filled) {
              hopper::copy_box(stages + offset, &maps.inputs, {block * kBlockColumns, first_row, 0},
                               filled);
            });
  }
#endif
}

Plan make_plan(const Context& context, const Product& product, const PatchShape& patch) {
  const auto [rows, bands, splits] = patch;
  Plan plan = {.rows = rows, .bands = bands, .row_groups = divide_up(product.input.rows, rows)};
  const int patches = plan.row_groups * divide_up(product.weight.strips, bands * kBandStrips);
  const int left = patches % context.multiprocessors;
  if (splits && left > 0 && 2 * left <= context.multiprocessors) {
    plan.split_patches = left;
    plan.whole_patches = patches - left;
    plan.run_slices = divide_up(kSlices, context.multiprocessors / left);
    plan.thread_blocks =
        plan.whole_patches > 0 ? context.multiprocessors : left * plan.runs_per_patch();
  } else {
    plan.whole_patches = patches;
    plan.run_slices = kSlices;
    // Equal shares end together, so that no straggler is left to read alone.
    plan.thread_blocks = divide_up(patches, divide_up(patches, context.multiprocessors));
  }
  return plan;
}

// Of the busiest multiprocessor. The constants are fitted to an H100.
int estimate_cycles(const Plan& plan, int blocks) {
  const int band_cycles = plan.rows == 128 ? 300 : (plan.rows == 64 ? 200 : 165);
  const int block_cycles = std::max(plan.bands * band_cycles, band_cycles + 280);
  int cycles = divide_up(plan.whole_patches, plan.thread_blocks) * blocks * block_cycles;
  if (plan.split_patches > 0) {
    constexpr int kBytesPerCycle = 50;
    const auto stored_bytes = (kSlices + 1 - plan.run_slices) * sums_bytes(plan.rows, plan.bands);
    cycles += plan.run_slices * divide_up(blocks, kSlices) * block_cycles + 2000 +
              static_cast<int>(stored_bytes / kBytesPerCycle);
  }
  return cycles;
}

Plan choose_plan(const Context& context, const Product& product) {
  Plan best;
  int least_cycles = std::numeric_limits<int>::max();
  for (const PatchShape& patch : patch_shapes(product.input.rows)) {
    const Plan plan = make_plan(context, product, patch);
    const int cycles = estimate_cycles(plan, product.weight.blocks);
    if (cycles < least_cycles) {
      best = plan;
      least_cycles = cycles;
    }
  }
  return best;
}

template <typename Tile>
void launch_plan(const Context& context, const Product& product, Plan plan) {
  const PackedMatrix& matrix = product.weight;
  const int strips = plan.bands * kBandStrips;
  plan.stage_bytes = round_up(plan.input_bytes() + strips * Tile::kBlockBytes, 1024);
  plan.stages =
      std::min((context.shared_bytes_per_block - kBarrierBytes) / plan.stage_bytes, kMostStages);
  const ProductMaps maps = {
      .inputs = map_activations(product.input, plan.rows),
      .weights = map_tiles(matrix.data, Tile::kTileBytes,
                           {.rows = matrix.strips, .tiles = kTilesPerBlock * matrix.blocks},
                           {.rows = strips, .tiles = kTilesPerBlock})};
  const auto kernel = plan.rows == 32   ? large_batch_kernel<Tile, 32>
                      : plan.rows == 64 ? large_batch_kernel<Tile, 64>
                                        : large_batch_kernel<Tile, 128>;
  launch(context, kernel,
         {.grid = plan.thread_blocks,
          .block = thread_count(plan.bands),
          .shared_bytes = static_cast<size_t>(context.shared_bytes_per_block)},
         product, plan, maps);
}

}  // namespace

size_t large_batch_scratch_bytes(const Context& context, int rows) {
  const int widest = rows > 32 ? 64 : 32;  // 128 rows come with half as many bands.
  return context.multiprocessors / 2 * kSlices * sums_bytes(widest, most_bands(widest));
}

void multiply_large_batch_hopper(const Context& context, const Product& product,
                                 const float* factors, const PatchShape& patch) {
  Plan plan = patch.rows > 0 ? make_plan(context, product, patch) : choose_plan(context, product);
  plan.factors = factors;
  plan.partial_sums = reinterpret_cast<float4*>(
      context.take_scratch(large_batch_scratch_bytes(context, product.input.rows)));
  plan.arrivals = context.counters;
  visit_format(product.format,
               [&]<typename Tile>(Tile) { launch_plan<Tile>(context, product, plan); });
}

}  // namespace sloop::cuda
