// The product for any number of generated rows, up to 32 at a time.
//
// The input no longer fits in shared memory, so each warp streams it through its ring along with
// the weights, and uses every block of it for several strips at once: one "pass".

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/placement.cuh"
#include "backends/cuda/linear/slices.cuh"

namespace sloop::cuda {
namespace {

constexpr int kMostPassStrips = 4;  // With 32 rows, their sums take 128 registers.
constexpr int kMostStages = 4;

struct Plan {
  int pass_strips = 0;
  int stages = 0;
  int stage_bytes = 0;             // One block of the input, then one of each strip of the pass.
  const float* factors = nullptr;  // For each row. Null without a norm.
};

template <int Rows>
constexpr int kInputBlockBytes = Rows * kBlockColumns * sizeof(Bf16);

// A warp's place among its passes, its blocks and the stages of its ring.
struct Cursor {
  int first_strip;
  int block;
  int stage = 0;

  // Every slice takes the same number of steps, so that all warps end a pass on the same stage.
  __device__ void advance(const Plan& plan, int blocks) {
    stage = stage + 1 == plan.stages ? 0 : stage + 1;
    const int slice = block & (kSlices - 1);
    block += kSlices;
    if (block - slice >= blocks) {
      block = slice;
      first_strip += plan.pass_strips;
    }
  }
};

__device__ __forceinline__ void wait_for_oldest_stage(int stages) {
  static_assert(kMostStages == 4);
  if (stages == 4) {
    wait_for_copies<3>();
  } else if (stages == 3) {
    wait_for_copies<2>();
  } else {
    wait_for_copies<1>();
  }
  __syncwarp();
}

template <typename Tile, int Rows>
__global__ __launch_bounds__(kSliceThreads,
                             1) void medium_batch_kernel(const __grid_constant__ Product product,
                                                         const Plan plan) {
  extern __shared__ __align__(128) std::byte shared_bytes[];
  const int slice = warp_index();
  const int ring_bytes = plan.stages * plan.stage_bytes;
  std::byte* ring = shared_bytes + slice * ring_bytes;
  const PackedMatrix& matrix = product.weight;
  const Share share(matrix);
  const int end_strip = share.first_strip + share.strips;

  // How many strips have a block to multiply at this step.
  const auto strips_at = [&](const Cursor& cursor) {
    return cursor.block < matrix.blocks ? min(plan.pass_strips, end_strip - cursor.first_strip) : 0;
  };
  const auto fetch_weights = [&](const Cursor& cursor) {
    const uint32_t stage = shared_address(ring + cursor.stage * plan.stage_bytes);
    const int count = strips_at(cursor);
    const std::byte* source = matrix.block<Tile>(cursor.first_strip, cursor.block);
#pragma unroll
    for (int strip = 0; strip < kMostPassStrips && strip < count; ++strip) {
      copy_weights_async<Tile>(stage + kInputBlockBytes<Rows> + strip * Tile::kBlockBytes, source);
      source += matrix.blocks * Tile::kBlockBytes;
    }
  };
  const auto fetch_inputs = [&](const Cursor& cursor) {
    if (strips_at(cursor) > 0) {
      copy_inputs_async<Rows, kWarpSize>(product.input, 0, cursor.block,
                                         shared_address(ring + cursor.stage * plan.stage_bytes));
    }
    commit_copies();
  };

  release_next_kernel();
  const Cursor start = {.first_strip = share.first_strip, .block = slice};
  Cursor fetching = start;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage, fetching.advance(plan, matrix.blocks)) {
    fetch_weights(fetching);
  }
  wait_for_earlier_kernels();
  fetching = start;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage, fetching.advance(plan, matrix.blocks)) {
    fetch_inputs(fetching);
  }
  const auto refill = [&] {
    __syncwarp();
    fetch_weights(fetching);
    fetch_inputs(fetching);
    fetching.advance(plan, matrix.blocks);
  };

  // Each of the first threads finishes one quad of one row.
  const int quad = static_cast<int>(threadIdx.x) % kQuadsPerStrip;
  const int row = static_cast<int>(threadIdx.x) / kQuadsPerStrip;
  const bool finishes = row < product.input.rows;
  const float factor = plan.factors != nullptr && finishes ? __ldcg(plan.factors + row) : 1.0F;

  for (Cursor cursor = start; cursor.first_strip < end_strip;) {
    const int pass_first = cursor.first_strip;
    const int pass_count = min(plan.pass_strips, end_strip - pass_first);
    const auto writer = [&](int strip) {
      return QuadWriter(product, (pass_first + strip) * kQuadsPerStrip + quad);
    };
    uint2 residuals[kMostPassStrips];
#pragma unroll
    for (int strip = 0; strip < kMostPassStrips; ++strip) {
      residuals[strip] = strip < pass_count ? writer(strip).load_residual(row) : uint2{};
    }

    StripSums<Rows> sums[kMostPassStrips];
    int stage_offset = 0;
    while (true) {
      wait_for_oldest_stage(plan.stages);
      stage_offset = cursor.stage * plan.stage_bytes;
      const int count = strips_at(cursor);
#pragma unroll
      for (int strip = 0; strip < kMostPassStrips; ++strip) {
        if (strip < count) {
          Tile tiles[kTilesPerBlock];
          load_tiles(tiles,
                     ring + stage_offset + kInputBlockBytes<Rows> + strip * Tile::kBlockBytes);
          sums[strip].add_block(tiles, shared_address(ring + stage_offset));
        }
      }
      cursor.advance(plan, matrix.blocks);
      if (cursor.first_strip != pass_first) {
        break;
      }
      refill();
    }

    // The stage just used holds each strip's sums in turn: they are as large as its input block.
    using StoredSums = float4(*)[kQuadsPerStrip];
    __syncwarp();
#pragma unroll
    for (int strip = 0; strip < kMostPassStrips; ++strip) {
      if (strip < pass_count) {
        store_slice<Rows>(sums[strip], reinterpret_cast<StoredSums>(ring + stage_offset));
        __syncthreads();
        if (finishes) {
          const float4* first =
              &reinterpret_cast<StoredSums>(shared_bytes + stage_offset)[row][quad];
          writer(strip).write(row, add_slices(first, ring_bytes / sizeof(float4), factor),
                              residuals[strip]);
        }
        __syncthreads();
      }
    }
    refill();
  }
}

template <typename Tile, int Rows>
int stage_bytes(int pass_strips) {
  return kInputBlockBytes<Rows> + pass_strips * Tile::kBlockBytes;
}

template <typename Tile, int Rows>
void launch_rows(const Context& context, const Product& product, const float* factors) {
  const Placement placement(context, product.weight);
  // These blocks are bound by arithmetic, and gain more from deep rings than from an early
  // successor.
  const int budget = context.shared_bytes_per_block;
  // The longest pass that leaves two stages, evened out over the block's strips.
  const int fitting = (budget / kSlices / 2 - kInputBlockBytes<Rows>) / Tile::kBlockBytes;
  const int passes = divide_up(placement.strips_per_block, std::clamp(fitting, 1, kMostPassStrips));
  Plan plan = {.pass_strips = divide_up(placement.strips_per_block, passes), .factors = factors};
  plan.stage_bytes = stage_bytes<Tile, Rows>(plan.pass_strips);
  plan.stages = std::clamp(budget / kSlices / plan.stage_bytes, 2, kMostStages);
  const size_t bytes = std::max(budget, kSlices * plan.stages * plan.stage_bytes);
  launch(context, medium_batch_kernel<Tile, Rows>,
         {.grid = placement.blocks, .block = kSliceThreads, .shared_bytes = bytes}, product, plan);
}

// Launches a kernel for as many of the rows as one can take, and returns how many that is.
template <typename Tile>
int multiply_first_rows(const Context& context, const Product& product, const float* factors) {
  const int rows = product.input.rows;
  if (rows <= 8) {
    launch_rows<Tile, 8>(context, product, factors);
    return rows;
  }
  if (rows <= 16 || 2 * kSlices * stage_bytes<Tile, 32>(2) > context.shared_bytes_per_block) {
    launch_rows<Tile, 16>(context, product.slice_rows(0, std::min(rows, 16)), factors);
    return std::min(rows, 16);
  }
  launch_rows<Tile, 32>(context, product.slice_rows(0, std::min(rows, 32)), factors);
  return std::min(rows, 32);
}

}  // namespace

void multiply_medium_batch(const Context& context, const Product& product, const float* factors) {
  const int rows = product.input.rows;
  visit_format(product.format, [&]<typename Tile>(Tile) {
    for (int first = 0; first < rows;) {
      first += multiply_first_rows<Tile>(context, product.slice_rows(first, rows - first),
                                         factors != nullptr ? factors + first : nullptr);
    }
  });
}

}  // namespace sloop::cuda
