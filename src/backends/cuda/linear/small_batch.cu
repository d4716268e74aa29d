// The product for one to eight generated rows, whose cost is reading the weights once.
//
// A thread block takes whole strips. Each warp streams its slice of them through a ring of its own
// in shared memory, which it fills before the previous kernel has ended. It keeps its slice of the
// input beside the ring, and so meets the other warps only to add up the sums.

#include <algorithm>
#include <type_traits>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/placement.cuh"
#include "backends/cuda/linear/slice_inputs.cuh"

namespace sloop::cuda {
namespace {

// A streamed input passes through a ring too, once for each strip. That suits a short, wide matrix.
enum class Input : uint8_t { resident, streamed };

template <typename TileType, int Rows, int RingBytes, int HeldStrips, Input Kind = Input::resident>
struct Config {
  using Tile = TileType;
  static constexpr bool kStreamsInput = Kind == Input::streamed;
  static constexpr int kRows = Rows;
  static constexpr int kInputBlockBytes = Rows * kBlockColumns * sizeof(Bf16);
  static constexpr int kStages = std::max(2, RingBytes / kSlices / Tile::kBlockBytes);
  // A streamed block of input is read after its weights have left the ring, and the next one's too.
  static constexpr int kInputStages = kStages + 2;
  // Strips whose sums wait in shared memory to be added together.
  static constexpr int kHeldStrips = HeldStrips;

  // The input follows this in shared memory, slice after slice.
  struct alignas(128) Shared {
    std::byte rings[kSlices][kStages][Tile::kBlockBytes];
    float4 sums[kSlices][kHeldStrips][Rows][kQuadsPerStrip];
    float squares[Rows][kSlices];
  };

  __host__ __device__ static int slice_input_bytes(const PackedMatrix& matrix) {
    return (kStreamsInput ? kInputStages : divide_up(matrix.blocks, kSlices)) * kInputBlockBytes;
  }

  static int shared_bytes(const PackedMatrix& matrix) {
    return static_cast<int>(sizeof(Shared)) + kSlices * slice_input_bytes(matrix);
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
  template <typename Inputs>
  __device__ void take(Tile (&tiles)[kTilesPerBlock], Inputs& inputs) {
    wait_for_copies<Config::kStages - 1>();
    __syncwarp();
    load_tiles(tiles, ring_ + slot_offset_);
    __syncwarp();
    inputs.fetch();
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

// Memory idles while the input comes, since the rings are full. So each thread then has L2 fetch a
// line of the weights that follow. Only a tall matrix is decoded fast enough to catch up with that.
template <typename Config>
class NextLine {
 public:
  __device__ NextLine(const PackedMatrix& matrix, const Share& share)
      : address_(matrix.block<Tile>(share.first_strip, 0) + kStart + threadIdx.x * kLineBytes),
        exists_(kStart + kSliceThreads * kLineBytes <=
                share.strips * matrix.blocks * Tile::kBlockBytes) {
    if constexpr (kPays) {
      asm volatile("" : "+l"(address_), "+r"(exists_));  // Worked out before the wait.
    }
  }

  __device__ void fetch() const {
    if (kPays && exists_ != 0) {
      prefetch_to_l2(address_);
    }
  }

 private:
  using Tile = typename Config::Tile;
  static constexpr bool kPays = Config::kHeldStrips > 2 && Tile::kFormat == WeightFormat::q4;
  static constexpr int kLineBytes = 128;
  static constexpr int kStart = (Config::kStages + 1) * kSlices * Tile::kBlockBytes;

  const std::byte* address_;
  int exists_;
};

// The bound holds a thread to 80 registers, which leaves room for the kernels that run between two
// products to start early.
template <typename Config>
__global__ __launch_bounds__(kSliceThreads,
                             3) void small_batch_kernel(const __grid_constant__ Product product,
                                                        bool releases_early) {
  using Tile = typename Config::Tile;
  using Inputs =
      std::conditional_t<Config::kStreamsInput, StreamedInputs<Config>, ResidentInputs<Config>>;
  constexpr int kRows = Config::kRows;
  extern __shared__ __align__(128) std::byte shared_bytes[];
  auto& shared = *reinterpret_cast<typename Config::Shared*>(shared_bytes);
  const PackedMatrix& matrix = product.weight;
  const int slice = warp_index();
  const int slice_blocks = divide_up(matrix.blocks - slice, kSlices);
  const Share share(matrix);
  const bool normalized = product.norm.weight != nullptr;

  if (releases_early) {
    release_next_kernel();
  }
  WeightStream<Config> stream(matrix, share, slice, slice_blocks, shared.rings[slice][0]);
  const NextLine<Config> next_line(matrix, share);
  Inputs inputs(product, slice, slice_blocks,
                shared_bytes + sizeof(shared) + slice * Config::slice_input_bytes(matrix));
  next_line.fetch();
  if (!releases_early) {
    release_next_kernel();
  }

  // Each of the first threads finishes one quad of one row of one held strip. The first writer is
  // made while the input is on its way.
  const int quad = static_cast<int>(threadIdx.x % kQuadsPerStrip);
  const int row = static_cast<int>(threadIdx.x / kQuadsPerStrip % kRows);
  const int held = static_cast<int>(threadIdx.x / kQuadsPerStrip / kRows);
  const auto make_writer = [&](int first) {
    return QuadWriter(product, (share.first_strip + first + held) * kQuadsPerStrip + quad);
  };
  QuadWriter writer = make_writer(0);
  // One block ahead of the products, which hides the latency of shared memory.
  Tile upcoming[kTilesPerBlock];
  if constexpr (Config::kStreamsInput) {
    wait_for_copies<0>();
    stream.take(upcoming, inputs);
  } else if constexpr (kRows == 1 && Tile::kBlockBytes <= Q4Tile::kBlockBytes) {
    // There are registers to take it during the wait too.
    stream.take(upcoming, inputs);
    wait_for_copies<1>();
    inputs.finish(product, slice, slice_blocks, shared.squares);
  } else {
    wait_for_copies<0>();
    inputs.finish(product, slice, slice_blocks, shared.squares);
    stream.take(upcoming, inputs);
  }
  __syncwarp();

  for (int first = 0; first < share.strips; first += Config::kHeldStrips) {
    const int count = min(Config::kHeldStrips, share.strips - first);
    const uint2 residual = held < count ? writer.load_residual(row) : uint2{};
#pragma unroll 1
    for (int strip = 0; strip < count; ++strip) {
      StripSums<8> sums;
#pragma unroll 2
      for (int block = 0; block < slice_blocks; ++block) {
        const Tile tiles[kTilesPerBlock] = {upcoming[0], upcoming[1]};
        stream.take(upcoming, inputs);
        sums.template add_block<kRows>(tiles, inputs.take(block));
      }
      store_slice<kRows>(sums, shared.sums[slice][strip]);
    }
    __syncthreads();
    if (held < count) {
      const float factor = normalized ? norm_factor(product, shared.squares[row]) : 1.0F;
      constexpr int kStride = Config::kHeldStrips * kRows * kQuadsPerStrip;
      writer.write(row, add_slices(&shared.sums[0][held][row][quad], kStride, factor), residual);
    }
    if (first + count < share.strips) {
      writer = make_writer(first + count);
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
  // A router has little to fetch, and its start would slow the mixer and this product.
  const bool releases_early = placement.tall || !context.has_experts;
  launch(context, small_batch_kernel<Config>,
         {.grid = placement.blocks,
          .block = kSliceThreads,
          .shared_bytes = static_cast<size_t>(std::max(bytes, placement.shared_bytes))},
         product, releases_early);
  return true;
}

template <typename Tile>
bool try_rows(const Context& context, const Product& product, const Placement& placement) {
  constexpr int kKib = 1024;
  const auto fits = [&]<typename Config>(Config) {
    return try_launch<Config>(context, product, placement, placement.shared_bytes);
  };
  const int rows = product.input.rows;
  if (rows == 1) {
    return (placement.tall && fits(Config<Tile, 1, 100 * kKib, 12>{})) ||
           try_launch<Config<Tile, 1, 56 * kKib, 2>>(context, product, placement,
                                                     context.shared_bytes_per_block);
  }
  const bool streams = !placement.tall && product.norm.weight == nullptr &&
                       product.input.columns % (kSlices * kBlockColumns) == 0;
  if (rows <= 4) {
    return streams ? fits(Config<Tile, 4, 54 * kKib, 2, Input::streamed>{})
                   : fits(Config<Tile, 4, 63 * kKib, 5>{});
  }
  // Eight rows leave room for the ring of a narrow format only.
  if constexpr (Tile::kBlockBytes <= Q4Tile::kBlockBytes) {
    if (rows <= 8) {
      return streams ? fits(Config<Tile, 8, 36 * kKib, 1, Input::streamed>{})
                     : fits(Config<Tile, 8, 36 * kKib, 1>{});
    }
  }
  return false;
}

}  // namespace

bool try_multiply_small_batch(const Context& context, const Product& product,
                              int blocks_per_multiprocessor) {
  if (blocks_per_multiprocessor == 0) {
    blocks_per_multiprocessor =
        Placement::advised_blocks(context, product.weight, product.input.rows);
  }
  const Placement placement(context, product.weight, blocks_per_multiprocessor);
  return visit_format(product.format, [&]<typename Tile>(Tile) {
    return try_rows<Tile>(context, product, placement);
  });
}

}  // namespace sloop::cuda
