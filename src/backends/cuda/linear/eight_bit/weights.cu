// What loading does for a matrix that rounds its input.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "weights/formats/whole_rows.h"

namespace sloop::cuda {
namespace {

// One warp for each row.
template <WeightFormat Format>
__global__ void whole_row_kernel(const PlainRows rows, std::byte* packed) {
  const int64_t row = blockIdx.x;
  const auto weight = [&](int column) {
    const int64_t element = row * rows.columns + column;
    return rows.data != nullptr
               ? load_scalar(rows.data, rows.type, element)
               : random_weight(rows.seed, rows.deviation,
                               int64_t{rows.first_random_row} * rows.columns + element);
  };
  float largest = 0;
  for (int column = lane_index(); column < rows.columns; column += kWarpSize) {
    largest = fmaxf(largest, fabsf(weight(column)));
  }
  largest = warp_max(largest);

  const PackedRow<Format> packed_row(packed + row * packed_row_bytes(Format, rows.columns));
  for (int block = lane_index(); block * kBlockColumns < rows.columns; block += kWarpSize) {
    float values[kBlockColumns] = {};
#pragma unroll 1
    for (int column = 0; column < min(kBlockColumns, rows.columns - block * kBlockColumns);
         ++column) {
      values[column] = weight(block * kBlockColumns + column);
    }
    quantize_in_whole_row(values, largest, packed_row, block);
  }
}

// One warp for each strip.
__global__ void strip_exponent_kernel(const PackedMatrix matrix) {
  const int strip = static_cast<int>(blockIdx.x);
  const std::byte* first = matrix.block<Q4Tile>(strip, 0) + Q4Tile::headers_offset(lane_index());
  uint32_t largest = 0;
  for (int tile = lane_index() % 4; tile < kTilesPerBlock * matrix.blocks; tile += 4) {
    const uint2 headers = *reinterpret_cast<const uint2*>(first + tile * Q4Tile::kTileBytes);
    largest = __vmaxu2(largest, __vmaxu2(headers.x, headers.y));
  }
  largest = __reduce_max_sync(kAllLanes, max(largest >> 16, largest & 0xffff));
  const_cast<int32_t*>(eight_bit::strip_exponents(matrix))[strip] =
      static_cast<int32_t>(largest >> 11);
}

}  // namespace

void quantize_whole_rows(const Context& context, const PlainRows& rows, WeightFormat format,
                         std::byte* packed) {
  launch(context,
         format == WeightFormat::fp8 ? whole_row_kernel<WeightFormat::fp8>
                                     : whole_row_kernel<WeightFormat::q8>,
         {.grid = rows.rows, .block = kWarpSize}, rows, packed);
}

size_t strip_exponent_bytes(const MatrixSource& source) {
  return rounds_q4_to_fp8(source.format, source.input_rounding)
             ? sizeof(int32_t) * divide_up(source.rows(), kStripRows)
             : 0;
}

void find_strip_exponents(const Context& context, const Matrix& matrix) {
  if (rounds_q4_to_fp8(matrix.format(), matrix.input_rounding())) {
    const PackedMatrix packed = CudaMatrix::packed(matrix);
    launch(context, strip_exponent_kernel, {.grid = packed.strips, .block = kWarpSize}, packed);
    // Later kernels read weights without waiting for those before them.
    check(cudaStreamSynchronize(context.stream), "loading weights");
  }
}

}  // namespace sloop::cuda
