// The product for one generated row, whose cost is reading the weights once.
//
// A thread block takes whole strips. Each warp streams its slice of them through a ring of its own
// in shared memory, which it fills before the previous kernel has ended. It keeps its slice of the
// input beside the ring, and so meets the other warps only to add up the sums.

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/placement.cuh"
#include "backends/cuda/linear/slices.cuh"

namespace sloop::cuda {
namespace {

constexpr int kInputBlockBytes = kBlockColumns * sizeof(Bf16);

template <typename TileType, int RingBytes, int HeldStrips>
struct Config {
  using Tile = TileType;
  static constexpr int kStages = std::max(2, RingBytes / kSlices / Tile::kBlockBytes);
  // Strips whose sums wait in shared memory to be added together.
  static constexpr int kHeldStrips = HeldStrips;

  // The input follows this in shared memory, slice after slice.
  struct alignas(128) Shared {
    std::byte rings[kSlices][kStages][Tile::kBlockBytes];
    float4 sums[kSlices][kHeldStrips][kQuadsPerStrip];
    float squares[kSlices];
  };

  static int shared_bytes(const PackedMatrix& matrix) {
    return static_cast<int>(sizeof(Shared)) + round_up(matrix.blocks, kSlices) * kInputBlockBytes;
  }
};

// A warp's weights, strip after strip, on their way through its ring.
template <typename Config>
class WeightStream {
 public:
  using Tile = typename Config::Tile;

  __device__ WeightStream(const PackedMatrix& matrix, const Share& share, int slice,
                          int slice_blocks, std::byte* ring)
      : next_(matrix.block<Tile>(share.first_strip, slice)),
        ring_(ring),
        slice_blocks_(slice_blocks),
        strip_jump_((matrix.blocks - kSlices * (slice_blocks - 1)) * Tile::kBlockBytes),
        left_in_strip_(slice_blocks),
        left_(share.strips * slice_blocks) {
#pragma unroll 1
    for (int stage = 0; stage < Config::kStages; ++stage) {
      refill();
    }
  }

  // Moves the oldest block to registers. Past the last block it gives stale bytes.
  __device__ void take(Tile (&tiles)[kTilesPerBlock]) {
    wait_for_copies<Config::kStages - 1>();
    __syncwarp();
    load_tiles(tiles, ring_ + slot_offset_);
    __syncwarp();
    refill();
  }

 private:
  __device__ void refill() {
    copy_weights_async<Tile>(shared_address(ring_) + slot_offset_, next_, left_-- > 0);
    commit_copies();
    const bool strip_ends = --left_in_strip_ == 0;
    next_ += strip_ends ? strip_jump_ : kSlices * Tile::kBlockBytes;
    left_in_strip_ = strip_ends ? slice_blocks_ : left_in_strip_;
    slot_offset_ += Tile::kBlockBytes;
    slot_offset_ = slot_offset_ == Config::kStages * Tile::kBlockBytes ? 0 : slot_offset_;
  }

  const std::byte* next_;
  std::byte* ring_;
  int slice_blocks_;
  int strip_jump_;  // Bytes from the slice's last block to its first in the next strip.
  int left_in_strip_;
  int left_;
  int slot_offset_ = 0;
};

// Waits for the input, and copies a warp's slice of it to `inputs`.
__device__ void stage_input(const Product& product, int slice, int slice_blocks,
                            std::byte* inputs) {
  constexpr int kLoads = 9;  // In flight at once: the 27B's widest row takes one trip to L2.
  wait_for_earlier_kernels();
  for (int first = 0; first < slice_blocks; first += kLoads * kBlocksPerLoad) {
    uint4 chunks[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      chunks[load] =
          load_chunk(product.input, 0, slice_column(slice, first + load * kBlocksPerLoad));
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int block = first + load * kBlocksPerLoad;
      if (block + lane_index() / kChunksPerBlock < slice_blocks) {
        reinterpret_cast<uint4*>(inputs + block * kInputBlockBytes)[lane_index()] =
            trim_chunk(chunks[load], product.input.columns - slice_column(slice, block));
      }
    }
  }
}

// The bound holds a thread to 80 registers, which leaves room for the kernels that run between two
// products to start early.
template <typename Config>
__global__ __launch_bounds__(kSliceThreads,
                             3) void one_row_kernel(const __grid_constant__ Product product) {
  using Tile = typename Config::Tile;
  extern __shared__ __align__(128) std::byte shared_bytes[];
  auto& shared = *reinterpret_cast<typename Config::Shared*>(shared_bytes);
  const PackedMatrix& matrix = product.weight;
  const int slice = warp_index();
  const int slice_blocks = divide_up(matrix.blocks - slice, kSlices);
  std::byte* inputs =
      shared_bytes + sizeof(shared) + slice * divide_up(matrix.blocks, kSlices) * kInputBlockBytes;
  const Share share(matrix);
  const bool normalized = product.norm.weight != nullptr;

  release_next_kernel();
  WeightStream<Config> stream(matrix, share, slice, slice_blocks, shared.rings[slice][0]);
  if (normalized) {
    const float squares = weigh_slice(product, 0, slice, [&](int block, int, uint4 chunk) {
      if (block + lane_index() / kChunksPerBlock < slice_blocks) {
        reinterpret_cast<uint4*>(inputs + block * kInputBlockBytes)[lane_index()] = chunk;
      }
    });
    if (lane_index() == 0) {
      shared.squares[slice] = squares;
    }
  } else {
    stage_input(product, slice, slice_blocks, inputs);
  }
  // One block ahead of the products, which hides the latency of shared memory.
  Tile upcoming[kTilesPerBlock];
  stream.take(upcoming);

  // Each of the first threads finishes one quad of one held strip.
  const int quad = static_cast<int>(threadIdx.x) % kQuadsPerStrip;
  const int held = static_cast<int>(threadIdx.x) / kQuadsPerStrip;
  for (int first = 0; first < share.strips; first += Config::kHeldStrips) {
    const int count = min(Config::kHeldStrips, share.strips - first);
    const QuadWriter writer(product, (share.first_strip + first + held) * kQuadsPerStrip + quad);
    const uint2 residual = held < count ? writer.load_residual(0) : uint2{};
#pragma unroll 1
    for (int strip = 0; strip < count; ++strip) {
      StripSums<8> sums;
#pragma unroll 2
      for (int block = 0; block < slice_blocks; ++block) {
        const Tile tiles[kTilesPerBlock] = {upcoming[0], upcoming[1]};
        stream.take(upcoming);
        sums.template add_block<1>(tiles, shared_address(inputs) + block * kInputBlockBytes);
      }
      store_slice<1>(sums, &shared.sums[slice][strip]);
    }
    __syncthreads();
    if (held < count) {
      const float factor = normalized ? norm_factor(product, shared.squares) : 1.0F;
      constexpr int kStride = Config::kHeldStrips * kQuadsPerStrip;
      writer.write(0, add_slices(&shared.sums[0][held][quad], kStride, factor), residual);
    }
    if (first + count < share.strips) {
      __syncthreads();
    }
  }
}

// Returns false if the input does not fit in `budget` bytes beside this ring.
template <typename Config>
bool try_launch(const Context& context, const Product& product, const Placement& placement,
                int budget) {
  const int bytes = Config::shared_bytes(product.weight);
  if (bytes > budget) {
    return false;
  }
  launch(context, one_row_kernel<Config>,
         {.grid = placement.blocks,
          .block = kSliceThreads,
          .shared_bytes = static_cast<size_t>(std::max(bytes, placement.shared_bytes))},
         product);
  return true;
}

}  // namespace

bool try_multiply_one_row(const Context& context, const Product& product) {
  const Placement placement(context, product.weight);
  return visit_format(product.format, [&]<typename Tile>(Tile) {
    using Deep = Config<Tile, 100 * 1024, 12>;
    using Shallow = Config<Tile, 56 * 1024, 2>;
    return (placement.tall &&
            try_launch<Deep>(context, product, placement, placement.shared_bytes)) ||
           try_launch<Shallow>(context, product, placement, context.shared_bytes_per_block);
  });
}

}  // namespace sloop::cuda
