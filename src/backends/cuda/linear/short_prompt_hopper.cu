// The product for a few prompt rows, such as a policy's actions, where batches need not agree.
//
// Its cost is latency. So the whole matrix is on the chip, in registers and shared memory, before
// the previous kernel has ended, and then the input takes one trip. A block has some strips and a
// span of the columns, which its warps divide. The spans of a strip are added within a cluster.
// What follows the wait runs only once, so every size in it is a constant, to keep it short.

#include <algorithm>

#include "backends/cuda/cluster.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kFewestRows = 16;
constexpr int kMostRows = 56;
constexpr int kMostNormColumns = 1024;

template <typename TileType, int Rows, int Strips, int Splits>
struct Config {
  using Tile = TileType;
  static constexpr int kRows = Rows;
  static constexpr int kStrips = Strips;  // Of a block.
  static constexpr int kSplits = Splits;  // Blocks in a cluster.
  static constexpr int kSlices = kWarps / Strips;
  static constexpr int kQuads = Strips * kQuadsPerStrip;
  static constexpr int kInputBlockBytes = Rows * kBlockColumns * sizeof(Bf16);

  // Shared memory holds these; the inputs, and later the slices' sums; and then the weights.
  struct Mail {
    float4 sums[Splits][Splits > 1 ? Rows / Splits : 1][kQuads];
  };

  __host__ __device__ static int span(const PackedMatrix& matrix) {
    return divide_up(matrix.blocks, Splits);
  }
  __host__ __device__ static int weights_offset(const PackedMatrix& matrix) {
    return sizeof(Mail) + kInputBlockBytes * max(span(matrix), kWarps);
  }
  // Of a warp, whose first block of weights stays in registers.
  __host__ __device__ static int weight_bytes(const PackedMatrix& matrix) {
    return (divide_up(span(matrix), kSlices) - 1) * Tile::kBlockBytes;
  }
};

#if SLOOP_HOPPER_CODE

// Starts copying blocks of the input, each laid out by swizzled_offset(). Rows past the end keep
// what they held, which reaches only sums that are dropped.
template <int Rows>
__device__ __forceinline__ void copy_span(const Tensor& input, int first_block, int blocks,
                                          uint32_t destination) {
  constexpr int kBlockThreads = Rows <= 16 ? kThreads / 2 : kThreads;
  constexpr int kRowStep = kBlockThreads / kChunksPerBlock;
  constexpr int kBlockStep = kThreads / kBlockThreads;
  const int chunk = static_cast<int>(threadIdx.x % kChunksPerBlock);
  const int row = static_cast<int>(threadIdx.x % kBlockThreads / kChunksPerBlock);
  const Bf16* const source = input.row<Bf16>(min(row, input.rows - 1));
  const Bf16* const second_source = input.row<Bf16>(min(row + kRowStep, input.rows - 1));
#pragma unroll 2
  for (int block = threadIdx.x / kBlockThreads; row < input.rows && block < blocks;
       block += kBlockStep) {
    const int column = (first_block + block) * kBlockColumns + chunk * kChunkColumns;
    const int bytes = sizeof(Bf16) * min(max(input.columns - column, 0), kChunkColumns);
    const uint32_t place = destination + swizzled_offset(block * Rows + row, chunk);
    copy_async(place, source + (bytes > 0 ? column : 0), bytes);
    if (Rows > kRowStep && row + kRowStep < input.rows) {
      copy_async(place + swizzled_offset(kRowStep, 0), second_source + (bytes > 0 ? column : 0),
                 bytes);
    }
  }
}

// Brings in up to kFewestRows rows through an RMS norm. A thread has one chunk of every other row.
class SpanNorm {
 public:
  __device__ explicit SpanNorm(const Product& product) : product_(product) {
    if (product.norm.weight != nullptr) {
      weights_.load(product.norm, column(), product.input.columns);
    }
    if (product.norm.bias != nullptr) {
      biases_.load({.weight = product.norm.bias}, column(), product.input.columns);
    }
  }

  // The whole block calls this.
  __device__ __forceinline__ void load(std::byte* inputs) const {
    constexpr int kOwnRows = kFewestRows / 2;
    __shared__ float4 row_squares[2][kOwnRows];  // A part for each of four warps.
    const Tensor& input = product_.input;
    const int parity = static_cast<int>(threadIdx.x / kRowThreads);
    const bool inside = column() < input.columns;
    const Bf16* const source = input.row<Bf16>(0) + (inside ? column() : 0);
    uint4 chunks[kOwnRows];
#pragma unroll
    for (int index = 0; index < kOwnRows; ++index) {
      const int offset = min(2 * index + parity, input.rows - 1) * static_cast<int>(input.stride);
      chunks[index] = __ldcg(reinterpret_cast<const uint4*>(source + offset));
    }
    float squares[kOwnRows];
#pragma unroll
    for (int index = 0; index < kOwnRows; ++index) {
      squares[index] = inside && 2 * index < input.rows ? add_squares(0, chunks[index]) : 0;
    }
    reinterpret_cast<float*>(&row_squares[parity][lane_index() / 4])[threadIdx.x / kWarpSize % 4] =
        sum_each(squares);
    __syncthreads();

    const int chunk = static_cast<int>(threadIdx.x % kRowThreads);
    const float share = __fdividef(1, static_cast<float>(input.columns));
#pragma unroll
    for (int index = 0; index < kOwnRows; ++index) {
      if (2 * index < input.rows && chunk < product_.weight.blocks * kChunksPerBlock) {
        const float4 parts = row_squares[parity][index];
        const float factor =
            rsqrtf(fmaf(parts.x + parts.y + parts.z + parts.w, share, product_.norm.epsilon));
        const int row = chunk / kChunksPerBlock * kFewestRows + 2 * index + parity;
        *reinterpret_cast<uint4*>(inputs + swizzled_offset(row, chunk % kChunksPerBlock)) =
            apply(chunks[index], factor);
      }
    }
  }

 private:
  static constexpr int kRowThreads = kMostNormColumns / kChunkColumns;

  __device__ static int column() { return threadIdx.x % kRowThreads * kChunkColumns; }

  // Returns the warp's total of values[lane / 4]. At each step a lane gives half of them away.
  __device__ static float sum_each(float (&values)[8]) {
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const bool keeps_upper = (lane_index() & 4 * half) != 0;
#pragma unroll
      for (int index = 0; index < half; ++index) {
        const float given = keeps_upper ? values[index] : values[index + half];
        values[index] = (keeps_upper ? values[index + half] : values[index]) +
                        __shfl_xor_sync(kAllLanes, given, 4 * half);
      }
    }
    return warp_sum<4>(values[0]);
  }

  // Past the last column the weights and biases are zero, and so is this.
  __device__ uint4 apply(uint4 chunk, float factor) const {
    const auto finish = [&](uint32_t pair, int index) {
      const float2 values = unpack_pair(pair);
      const float2 weights = weights_.pair(index);
      const float2 biases = biases_.pair(index);
      return pack_pair(fmaf(values.x * factor, weights.x, biases.x),
                       fmaf(values.y * factor, weights.y, biases.y));
    };
    return {finish(chunk.x, 0), finish(chunk.y, 1), finish(chunk.z, 2), finish(chunk.w, 3)};
  }

  const Product& product_;
  ChunkWeights weights_;
  ChunkWeights biases_;
};

template <int Count>
__device__ __forceinline__ float4 add_every(const float4* quads, int stride) {
  float4 total = quads[0];
#pragma unroll
  for (int index = 1; index < Count; ++index) {
    total = add_quads(total, quads[index * stride]);
  }
  return total;
}

#endif  // SLOOP_HOPPER_CODE

// Grid: [splits, runs of strips]. The bound on registers lets the next products wait beside this
// one, with their weights fetched.
template <typename Config>
__global__ __launch_bounds__(
    kThreads, Config::kRows == kFewestRows && Config::kSplits > 1
                  ? 3
                  : 2) void short_prompt_kernel(const __grid_constant__ Product product) {
#if SLOOP_HOPPER_CODE
  using Tile = typename Config::Tile;
  constexpr int kRows = Config::kRows;
  constexpr int kSplits = Config::kSplits;
  constexpr int kSlices = Config::kSlices;
  constexpr int kQuads = Config::kQuads;
  constexpr bool kTakesNorm = kRows == kFewestRows && kSplits == 1;
  extern __shared__ __align__(128) std::byte shared_bytes[];
  __shared__ hopper::Barrier delivered;
  release_next_kernel();
  auto& mail = *reinterpret_cast<typename Config::Mail*>(shared_bytes);
  std::byte* const inputs = shared_bytes + sizeof(mail);
  const PackedMatrix& matrix = product.weight;
  const int rows = product.input.rows;
  const unsigned warp = warp_index();
  const int rank = kSplits > 1 ? static_cast<int>(blockIdx.x) : 0;
  const int first_strip = static_cast<int>(blockIdx.y) * Config::kStrips;
  const int slice = warp / Config::kStrips;
  const int first_block = rank * Config::span(matrix);
  const int blocks = min(Config::span(matrix), matrix.blocks - first_block);

  // In the end a thread has one quad of every few rows. Row r falls to block r % kSplits.
  constexpr int kTurnStep = kThreads / kQuads;
  const int quad = static_cast<int>(threadIdx.x % kQuads);
  const int first_turn = static_cast<int>(threadIdx.x / kQuads);
  const int own_rows = divide_up(rows - rank, kSplits);
  if (kSplits > 1) {
    if (threadIdx.x == 0) {
      delivered.initialize(1);
      delivered.arrive_expecting(kSplits * own_rows * kQuads * sizeof(float4));
      hopper::publish_barriers();
    }
    hopper::sync_cluster();
  }

  // A warp past the last strip repeats it, and its sums are dropped.
  const int strip = min(first_strip + static_cast<int>(warp % Config::kStrips), matrix.strips - 1);
  const std::byte* held =
      shared_bytes + Config::weights_offset(matrix) + warp * Config::weight_bytes(matrix);
  const QuadWriter writer(product, first_strip * kQuadsPerStrip + quad);
  const SpanNorm norm(product);
  Tile tiles[kTilesPerBlock];
  load_tiles</*Streamed=*/true>(
      tiles, matrix.block<Tile>(strip, min(first_block + slice, matrix.blocks - 1)));
  uint32_t destination = shared_address(held);
#pragma unroll 1
  for (int block = slice + kSlices; block < blocks; block += kSlices) {
    copy_weights_async<Tile>(destination, matrix.block<Tile>(strip, first_block + block));
    destination += Tile::kBlockBytes;
  }
  wait_for_earlier_kernels();
  if (kTakesNorm && product.norm.weight != nullptr) {
    norm.load(inputs);
  } else {
    copy_span<kRows>(product.input, first_block, blocks, shared_address(inputs));
  }
  commit_copies();
  constexpr int kTurns = divide_up(kRows / kSplits, kTurnStep);
  uint2 residuals[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    residuals[turn] = writer.load_residual((first_turn + turn * kTurnStep) * kSplits + rank);
  }
  wait_for_copies<0>();
  __syncthreads();

  StripSums<kRows> sums;
#pragma unroll 1
  for (int block = slice; block < blocks; block += kSlices, held += Tile::kBlockBytes) {
    sums.add_block(tiles, shared_address(inputs) + block * Config::kInputBlockBytes);
    if (block + kSlices < blocks) {
      load_tiles(tiles, held);
    }
  }
  __syncthreads();

  // Quads are exchanged by row, to keep clear of bank conflicts.
  auto& parts = *reinterpret_cast<float4(*)[kSlices][kRows][kQuads]>(inputs);
  const int lane_quad = warp % Config::kStrips * kQuadsPerStrip + lane_index() / 4;
  float4* const lane_parts = &parts[slice][sums.row(0)][lane_quad ^ sums.row(0)];
#pragma unroll
  for (int lane_row = 0; lane_row < sums.kLaneRows; ++lane_row) {
    lane_parts[(lane_row / 2 * 8 + lane_row % 2) * kQuads] = sums.quad(lane_row);
  }
  __syncthreads();
  const auto add_slices = [&](int row) {
    return add_every<kSlices>(&parts[0][row][quad ^ (row & 6)], kRows * kQuads);
  };

  if constexpr (kSplits > 1) {
#pragma unroll
    for (int first = 0; first < kRows; first += kTurnStep) {
      if (const unsigned row = first + first_turn; row < rows) {
        hopper::send(row % kSplits, &mail.sums[rank][row / kSplits][quad], add_slices(row),
                     delivered);
      }
    }
    delivered.wait(0);
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (const int own = first_turn + turn * kTurnStep; own < own_rows) {
      const float4 total =
          kSplits > 1 ? add_every<kSplits>(&mail.sums[0][own][quad], kRows / kSplits * kQuads)
                      : add_slices(own);
      writer.write(own * kSplits + rank, total, residuals[turn]);
    }
  }
#endif
}

bool takes_norm(const Product& product) {
  const int columns = product.input.columns;
  return product.norm.weight != nullptr && !product.norm.centered &&
         product.input.rows <= kFewestRows && columns <= kMostNormColumns &&
         columns % kChunkColumns == 0;
}

// Declines if the card does not hold every block at once. A split has two blocks to a
// multiprocessor where they fit.
template <typename Config>
bool try_launch(const Context& context, const Product& product) {
  constexpr int kStaticBytes = 1024;
  const PackedMatrix& matrix = product.weight;
  const int clusters = divide_up(matrix.strips, Config::kStrips);
  const int bytes = Config::weights_offset(matrix) + kWarps * Config::weight_bytes(matrix);
  const int resident = Config::kSplits == 2 && 2 * (bytes + 2 * kStaticBytes) <=
                                                   context.shared_bytes_per_multiprocessor
                           ? 2
                           : 1;
  if (clusters * Config::kSplits > context.multiprocessors * resident ||
      bytes + kStaticBytes > context.shared_bytes_per_block) {
    return false;
  }
  const bool fuses = Config::kSplits == 1 && takes_norm(product);
  const Product rest = fuses ? product : normalize_ahead(context, product);
  launch(context, short_prompt_kernel<Config>,
         {.grid = dim3(Config::kSplits, clusters),
          .block = kThreads,
          .shared_bytes = static_cast<size_t>(bytes),
          .cluster = Config::kSplits},
         rest);
  return true;
}

// The more a cluster splits the columns, the less of the input a block reads.
template <typename Tile, int Rows>
bool try_rows(const Context& context, const Product& product) {
  const auto fits = [&]<typename Config>(Config) { return try_launch<Config>(context, product); };
  const auto splits_into = [&](int parts) {
    // Against the fewest rows, a span must be worth a block.
    const int least_span = Rows == kFewestRows ? kWarps : 1;
    return !takes_norm(product) && product.weight.blocks >= parts * least_span;
  };
  // Halving the columns gains less than the exchange costs, unless that lets two kernels fit.
  const bool is_small = product.weight.blocks < 2 * kWarps;
  return (splits_into(8) && fits(Config<Tile, Rows, 2, 8>{})) ||
         (splits_into(4) && fits(Config<Tile, Rows, 2, 4>{})) ||
         (!is_small && splits_into(2) && fits(Config<Tile, Rows, 2, 2>{})) ||
         fits(Config<Tile, Rows, 1, 1>{}) || fits(Config<Tile, Rows, 2, 1>{});
}

template <typename Tile>
bool try_format(const Context& context, const Product& product) {
  if (product.format != Tile::kFormat) {
    return false;
  }
  return product.input.rows <= kFewestRows ? try_rows<Tile, kFewestRows>(context, product)
                                           : try_rows<Tile, kMostRows>(context, product);
}

}  // namespace

bool try_multiply_short_prompt_hopper(const Context& context, const Product& product) {
  // The formats of a policy's three precisions.
  return product.input.rows <= kMostRows &&
         (try_format<Bf16Tile>(context, product) || try_format<Fp8Tile>(context, product) ||
          try_format<Q8Tile>(context, product));
}

}  // namespace sloop::cuda
