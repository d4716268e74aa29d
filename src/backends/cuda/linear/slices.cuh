#pragma once

// The one order of summation for generated rows, which every batch size follows.
//
// Slice s of a matrix is blocks s, s + 8, ... of each strip, and is summed in that order by warp s.
// The eight sums are then added from the first to the last. A norm's weights are applied to the
// input, which is rounded again, and its root divides the total.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda {

inline constexpr int kSlices = 8;
inline constexpr int kSliceThreads = kSlices * kWarpSize;

// A warp reads four blocks of one input row with one load.
inline constexpr int kBlocksPerLoad = kWarpSize / kChunksPerBlock;

// The column of this lane's chunk, in a load that starts at block `first` of the slice.
__device__ __forceinline__ int slice_column(int slice, int first) {
  const int block = (first + lane_index() / kChunksPerBlock) * kSlices + slice;
  return block * kBlockColumns + lane_index() % kChunksPerBlock * kChunkColumns;
}

// Waits for the input, and passes a warp's slice of one row, times the norm's weights, to
// `store(first block of the load, column, chunk)`. Returns the slice's sum of squares.
template <typename Store>
__device__ __forceinline__ float weigh_slice(const Product& product, int row, int slice,
                                             Store store) {
  constexpr int kLoads = 3;  // In flight at once: a row of the 27B takes one trip to L2.
  const int columns = product.input.columns;
  float squares = 0;
  for (int first = 0; first * kSlices < product.weight.blocks; first += kLoads * kBlocksPerLoad) {
    const auto column_of = [&](int load) {
      return slice_column(slice, first + load * kBlocksPerLoad);
    };
    ChunkWeights weights[kLoads];
    uint4 chunks[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      weights[load].load(product.norm, column_of(load), columns);
    }
    wait_for_earlier_kernels();
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      chunks[load] = load_chunk(product.input, row, column_of(load));
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const uint4 values = trim_chunk(chunks[load], columns - column_of(load));
      squares = add_squares(squares, values);
      store(first + load * kBlocksPerLoad, column_of(load), weights[load].apply(values));
    }
  }
  return warp_sum(squares);
}

// What multiplies a row's totals, given each slice's sum of squares.
__device__ __forceinline__ float norm_factor(const Product& product, const float* squares) {
  float total = squares[0];
#pragma unroll
  for (int slice = 1; slice < kSlices; ++slice) {
    total += squares[slice];
  }
  return inverse_root_mean(total, product.input.columns, product.norm.epsilon);
}

__device__ __forceinline__ float4 scale_quad(float4 quad, float factor) {
  return {quad.x * factor, quad.y * factor, quad.z * factor, quad.w * factor};
}

// Adds the slices' sums for one quad, which lie `stride` quads apart.
__device__ __forceinline__ float4 add_slices(const float4* sums, int stride, float factor) {
  float4 total = sums[0];
#pragma unroll
  for (int slice = 1; slice < kSlices; ++slice) {
    const float4 next = sums[slice * stride];
    total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
  }
  return scale_quad(total, factor);
}

// Leaves a warp's sums for its first `StoredRows` rows where add_slices() will find them.
template <int StoredRows, int Rows>
__device__ __forceinline__ void store_slice(const StripSums<Rows>& sums,
                                            float4 (*destination)[kQuadsPerStrip]) {
#pragma unroll
  for (int lane_row = 0; lane_row < sums.kLaneRows; ++lane_row) {
    if (StoredRows == Rows || sums.row(lane_row) < StoredRows) {
      destination[sums.row(lane_row)][lane_index() / 4] = sums.quad(lane_row);
    }
  }
}

}  // namespace sloop::cuda
