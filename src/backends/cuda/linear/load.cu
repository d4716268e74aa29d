// Quantises a matrix on the card and packs it into the layout of layout.cuh.

#include <algorithm>
#include <array>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/layout.cuh"
#include "backends/cuda/linear/linear.h"

namespace sloop::cuda {
namespace {

constexpr size_t kStagingBytes = size_t{64} << 20;

// Consecutive rows of one part.
struct Piece {
  int first_row = 0;  // In the stack of parts.
  int first_in_part = 0;
  struct {
    int rows;
    const void* data;  // Staged on the card.
    ScalarType type;
    uint64_t seed;
    float deviation;
  } part;
};

// The source rows of a run of strips.
struct Slab {
  std::array<Piece, kMaxMatrixParts> pieces;
  int piece_count = 0;
  int first_strip = 0;
  int columns = 0;
  int gated_outputs = 0;  // 0 if the matrix is not gated.

  // The row of the stack that belongs at `place`, 0..3, of a quad. Negative for padding.
  __device__ int source_row(int quad, int place) const {
    if (gated_outputs == 0) {
      return 4 * quad + place;
    }
    const int output = 2 * quad + place / 2;
    return output < gated_outputs ? output + place % 2 * gated_outputs : -1;
  }

  __device__ void read_group(int row, int first_column, float (&values)[kGroupSize]) const {
    for (float& value : values) {
      value = 0;
    }
    for (int index = 0; index < piece_count; ++index) {
      const Piece& piece = pieces[index];
      const auto& part = piece.part;
      const int64_t piece_row = row - piece.first_row;
      if (piece_row < 0 || piece_row >= part.rows) {
        continue;
      }
      for (int offset = 0; offset < min(kGroupSize, columns - first_column); ++offset) {
        const int64_t element = piece_row * columns + first_column + offset;
        values[offset] = part.data != nullptr
                             ? load_scalar(part.data, part.type, element)
                             : random_weight(part.seed, part.deviation,
                                             int64_t{piece.first_in_part} * columns + element);
      }
    }
  }
};

// One warp for each tile; a lane first quantises one of the tile's 32 groups.
template <typename Tile>
__global__ void pack_kernel(const __grid_constant__ Slab slab, std::byte* matrix) {
  __shared__ LooseTile loose_tiles[kTilesPerBlock];
  begin_kernel();
  const int tile = warp_index();
  const int lane = lane_index();
  const int strip = slab.first_strip + static_cast<int>(blockIdx.y);
  const int block = static_cast<int>(blockIdx.x);
  LooseTile& loose = loose_tiles[tile];

  const int tile_row = lane / kGroupsPerBlock;
  const int group = lane % kGroupsPerBlock;
  float values[kGroupSize];
  slab.read_group(slab.source_row(strip * kQuadsPerStrip + tile_row % 8, 2 * tile + tile_row / 8),
                  block * kBlockColumns + group * kGroupSize, values);
  loose.headers[tile_row][group] =
      Tile::quantize(values, &loose.codes[tile_row][group * kGroupSize]);
  __syncwarp();

  Tile packed;
  packed.pack(loose, lane);
  const size_t block_index = static_cast<size_t>(strip) * gridDim.x + block;
  packed.store(matrix + block_index * Tile::kBlockBytes + tile * Tile::kTileBytes, lane);
}

// Copies to `staging` the stored rows that `strips` strips from `first_strip` need.
Slab stage_slab(const Context& context, const MatrixSource& source, int first_strip, int strips,
                std::byte* staging) {
  Slab slab = {.first_strip = first_strip,
               .columns = source.columns,
               .gated_outputs = source.gated ? source.rows() / 2 : 0};
  const int rows_per_strip = source.gated ? kStripRows / 2 : kStripRows;
  int part_first_row = 0;
  for (const MatrixPart& part : source.parts) {
    // The two parts of a gated matrix advance side by side.
    const int wanted = first_strip * rows_per_strip - (source.gated ? 0 : part_first_row);
    const int first = std::max(wanted, 0);
    const int end = std::min(wanted + strips * rows_per_strip, part.rows);
    if (first < end) {
      Piece& piece = slab.pieces[slab.piece_count++];
      piece = {.first_row = part_first_row + first,
               .first_in_part = part.first_row + first,
               .part = {end - first, nullptr, part.type, part.seed, part.deviation}};
      if (part.data != nullptr) {
        const size_t row_bytes = static_cast<size_t>(source.columns) * scalar_bytes(part.type);
        check(
            cudaMemcpyAsync(
                staging, static_cast<const std::byte*>(part.data) + piece.first_in_part * row_bytes,
                piece.part.rows * row_bytes, cudaMemcpyHostToDevice, context.stream),
            "copying weights to the card");
        piece.part.data = staging;
        staging += piece.part.rows * row_bytes;
      }
    }
    part_first_row += part.rows;
  }
  return slab;
}

}  // namespace

size_t matrix_bytes(const MatrixSource& source) {
  const size_t block_bytes =
      visit_format(source.format, [](auto tile) { return tile.kBlockBytes; });
  return block_bytes * divide_up(source.rows(), kStripRows) *
         divide_up(source.columns, kBlockColumns);
}

std::unique_ptr<Matrix> load_matrix(const Context& context, const MatrixSource& source) {
  const Matrix::Description description = {.rows = source.rows(),
                                           .columns = source.columns,
                                           .format = source.format,
                                           .gated = source.gated,
                                           .bytes = matrix_bytes(source)};
  Buffer matrix = allocate(description.bytes, context.stream);

  const int strips = divide_up(description.rows, kStripRows);
  const size_t strip_bytes = sizeof(float) * kStripRows * source.columns;
  const int most_strips = std::min(strips, 65535);  // The limit of a grid's second dimension.
  const int slab_strips = std::clamp(static_cast<int>(kStagingBytes / strip_bytes), 1, most_strips);
  const Buffer staging = allocate(slab_strips * strip_bytes, context.stream);
  for (int first = 0; first < strips; first += slab_strips) {
    const int count = std::min(slab_strips, strips - first);
    const Slab slab = stage_slab(context, source, first, count, staging.get());
    visit_format(source.format, [&](auto tile) {
      launch(context, pack_kernel<decltype(tile)>,
             {.grid = dim3(divide_up(source.columns, kBlockColumns), count),
              .block = kTilesPerBlock * kWarpSize},
             slab, matrix.get());
    });
  }
  check(cudaStreamSynchronize(context.stream), "quantising weights");
  return std::make_unique<CudaMatrix>(description, std::move(matrix));
}

}  // namespace sloop::cuda
