// The 8-bit product on any card: asynchronous copies, and mma.sync. FP8 needs sm_89.
//
// Eight warps stand four across the strips and two down the input's rows.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "backends/cuda/linear/tiling.cuh"

namespace sloop::cuda::eight_bit {
namespace {

constexpr int kWarpsAcross = 4;
constexpr int kWarpsDown = 2;
constexpr int kThreads = kWarpsAcross * kWarpsDown * kWarpSize;
constexpr int kStages = 3;
constexpr int kRowPieces = kBlockColumns / 16;  // Of 16 bytes.

// One block of columns. `Strips` and `Rows` are a warp's.
template <typename Tile, int Strips, int Rows>
struct alignas(128) Stage {
  std::byte inputs[kWarpsDown * Rows * kBlockColumns];  // Laid out by piece_offset().
  std::byte weights[kWarpsAcross * Strips][Tile::kBlockBytes];
};

// Exchanging a row's pieces keeps load_matrices() free of bank conflicts.
__device__ __forceinline__ int piece_offset(int row, int piece) {
  return row * kBlockColumns + 16 * (piece ^ row / 2 % kRowPieces);
}

// sums[16x8] += left[16x32] * right[32x8], laid out as for multiply_tiles() with fours for pairs.
__device__ __forceinline__ void multiply_group(int32_t* sums, const uint32_t (&left)[4],
                                               const uint32_t* right) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

__device__ __forceinline__ void multiply_group([[maybe_unused]] float* sums,
                                               [[maybe_unused]] const uint32_t (&left)[4],
                                               [[maybe_unused]] const uint32_t* right) {
#if __CUDA_ARCH__ >= 890
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
#endif
}

// What is past the matrix or the input repeats its end, and reaches only sums that are dropped.
template <typename Tile, int Strips, int Rows>
__device__ void fetch_stage(const Product& product, const RoundedInput& input, Patch patch,
                            int block, int warp, Stage<Tile, Strips, Rows>& stage) {
#pragma unroll
  for (int first = 0; first < kWarpsDown * Rows; first += kThreads / kRowPieces) {
    const int row = first + static_cast<int>(threadIdx.x) / kRowPieces;
    const int piece = static_cast<int>(threadIdx.x) % kRowPieces;
    const size_t source_row = min(patch.first_row + row, product.input.rows - 1);
    copy_async(shared_address(stage.inputs) + piece_offset(row, piece),
               input.codes + source_row * input.stride + block * kBlockColumns + 16 * piece);
  }
  const int strip = min(patch.first_strip + warp, product.weight.strips - 1);
  copy_weights_async<Tile, /*Reused=*/true>(shared_address(stage.weights[warp]),
                                            product.weight.block<Tile>(strip, block),
                                            warp < kWarpsAcross * Strips);
}

// A warp's strips by its rows.
template <typename Weights, int Strips, int Rows>
class WarpSums {
 public:
  using Tile = typename Weights::Tile;

  __device__ WarpSums(const PackedMatrix& matrix, int first_strip)
      : weights_{{matrix, min(first_strip, matrix.strips - 1)},
                 {matrix, min(first_strip + Strips - 1, matrix.strips - 1)}} {}

  __device__ void add_block(const std::byte (*blocks)[Tile::kBlockBytes], uint32_t inputs) {
    uint32_t left[Strips][kTilesPerBlock][kGroupsPerBlock][4];
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
      Tile tiles[kTilesPerBlock];
      load_tiles(tiles, blocks[strip]);
#pragma unroll
      for (int tile = 0; tile < kTilesPerBlock; ++tile) {
        weights_[strip].decode(tiles[tile], 0, left[strip][tile][0]);
        weights_[strip].decode(tiles[tile], 1, left[strip][tile][1]);
      }
    }
#pragma unroll
    for (int eight = 0; eight < Rows / 8; ++eight) {
      uint32_t right[4];
      load_matrices(right, inputs + piece_offset(8 * eight + lane_index() % 8, lane_index() / 8));
#pragma unroll
      for (int group = 0; group < kGroupsPerBlock; ++group) {
#pragma unroll
        for (int tile = 0; tile < Strips * kTilesPerBlock; ++tile) {
          multiply_group(&sums_[tile / 2][tile % 2][4 * eight], left[tile / 2][tile % 2][group],
                         &right[2 * group]);
        }
      }
    }
  }

  __device__ void write(const Product& product, const RowScales<Rows>& scales, int first_strip,
                        int first_row) const {
    StripSums<Rows> floats = scaled(0, scales);
    // Rolled, so that the epilogues' code stands once.
#pragma unroll 1
    for (int strip = 0; strip < Strips; ++strip) {
      floats.write(product, first_strip + strip, first_row);
      if (strip + 1 < Strips) {
        floats = scaled(Strips - 1, scales);
      }
    }
  }

 private:
  static_assert(Strips <= 2);

  __device__ __forceinline__ StripSums<Rows> scaled(int strip,
                                                    const RowScales<Rows>& scales) const {
    StripSums<Rows> floats;
#pragma unroll
    for (int tile = 0; tile < kTilesPerBlock; ++tile) {
#pragma unroll
      for (int index = 0; index < Rows / 2; ++index) {
        floats.tiles[tile][index] = static_cast<float>(sums_[strip][tile][index]);
      }
    }
    scales.apply(weights_[strip].scales(), floats);
    return floats;
  }

  Weights weights_[2];
  typename Weights::Sum sums_[Strips][kTilesPerBlock][Rows / 2] = {};
};

template <typename Weights, int Strips, int Rows>
__global__ __launch_bounds__(kThreads) void portable_kernel(const __grid_constant__ Product product,
                                                            const RoundedInput input) {
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  auto* stages = reinterpret_cast<Stage<typename Weights::Tile, Strips, Rows>*>(shared_bytes);
  const int warp = warp_index();
  const Patch patch =
      Patches<kWarpsDown * Rows>(product, kWarpsAcross * Strips)[static_cast<int>(blockIdx.x)];
  const int2 own = {warp % kWarpsAcross * Strips, warp / kWarpsAcross * Rows};
  const int blocks = product.weight.blocks;
  const auto fetch = [&](int block) {
    if (block < blocks) {
      fetch_stage(product, input, patch, block, warp, stages[block % kStages]);
    }
    commit_copies();
  };

  WarpSums<Weights, Strips, Rows> sums(product.weight, patch.first_strip + own.x);
  begin_kernel();
  for (int block = 0; block < kStages - 1; ++block) {
    fetch(block);
  }
  const RowScales<Rows> scales(input, patch.first_row + own.y, product.input.rows);
#pragma unroll 1
  for (int block = 0; block < blocks; ++block) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fetch(block + kStages - 1);
    const auto& stage = stages[block % kStages];
    sums.add_block(stage.weights + own.x, shared_address(stage.inputs) + piece_offset(own.y, 0));
  }
  sums.write(product, scales, patch.first_strip + own.x, patch.first_row + own.y);
}

template <typename Weights, int Strips, int Rows>
void launch_portable(const Context& context, const Product& product, const RoundedInput& input) {
  launch(context, portable_kernel<Weights, Strips, Rows>,
         {.grid = Patches<kWarpsDown * Rows>(product, kWarpsAcross * Strips).count(),
          .block = kThreads,
          .shared_bytes = kStages * sizeof(Stage<typename Weights::Tile, Strips, Rows>)},
         product, input);
}

// Large patches read shared memory least, but there must be enough of them.
template <typename Weights>
void launch_fitting(const Context& context, const Product& product, const RoundedInput& input) {
  const int large_patches = Patches<kWarpsDown * 64>(product, kWarpsAcross * 2).count();
  if (product.input.rows > 64 && large_patches >= context.multiprocessors) {
    launch_portable<Weights, 2, 64>(context, product, input);
  } else {
    launch_portable<Weights, 1, 32>(context, product, input);
  }
}

}  // namespace

void multiply_portably(const Context& context, const Product& product, const RoundedInput& input) {
  if (product.format == WeightFormat::q8) {
    launch_fitting<Int8Weights>(context, product, input);
  } else if (product.format == WeightFormat::q4) {
    launch_fitting<Q4AsFp8Weights>(context, product, input);
  } else {
    launch_fitting<Fp8Weights>(context, product, input);
  }
}

}  // namespace sloop::cuda::eight_bit
