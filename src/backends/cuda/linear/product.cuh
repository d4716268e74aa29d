#pragma once

// What the matrix kernels share: their argument, the reading of inputs, and the epilogue.

#include "backends/cuda/context.h"
#include "backends/cuda/linear/layout.cuh"
#include "backends/cuda/linear/variants.h"

namespace sloop::cuda {

// A Linear as kernels see it.
struct Product {
  explicit Product(const Linear& op)
      : input(op.input),
        norm(op.norm),
        weight(CudaMatrix::packed(*op.weight)),
        format(op.weight->format()),
        bias(op.bias),
        gains(op.gains),
        epilogue(op.epilogue),
        output(op.output) {}

  [[nodiscard]] Product slice_rows(int first, int count) const {
    Product part = *this;
    part.input = input.slice_rows(first, count);
    part.output = output.slice_rows(first, count);
    return part;
  }

  Tensor input;
  Norm norm;
  PackedMatrix weight;
  WeightFormat format;
  const float* bias;
  const float* gains;
  Epilogue epilogue;
  Tensor output;
};

// Generated rows. All three sum in the order of slices.cuh, and so give the same bits.
// The first declines what does not fit in shared memory. The others take a norm's result: the input
// times its weights, and `factors`, each row's norm_factor(), which are null without a norm.
bool try_multiply_small_batch(const Context& context, const Product& product,
                              int blocks_per_multiprocessor);
void multiply_medium_batch(const Context& context, const Product& product, const float* factors);
void multiply_large_batch_hopper(const Context& context, const Product& product,
                                 const float* factors, const PatchShape& patch);
// What the last one needs at the start of the scratch memory.
size_t large_batch_scratch_bytes(const Context& context, int rows);

// Prompt rows, with no norm: bound by the tensor cores.
void multiply_tiled(const Context& context, const Product& product);
void multiply_tiled_hopper(const Context& context, const Product& product);

// Room for a norm that is applied ahead of the product: a copy of the input, and a float per row.
struct NormScratch {
  NormScratch(const Context& context, const Tensor& input, size_t offset = 0) : rows(input) {
    rows.stride = round_up(input.columns, kBlockColumns);
    rows.data = context.take_scratch(offset + bytes(input.rows, input.columns)) + offset;
    factors = reinterpret_cast<float*>(rows.row<Bf16>(input.rows));
  }

  static size_t bytes(int row_count, int columns) {
    return row_count * (sizeof(Bf16) * round_up(columns, kBlockColumns) + sizeof(float));
  }

  Tensor rows;
  float* factors;
};

// A "chunk" is eight BF16 values of an input row.
inline constexpr int kChunkColumns = 8;
inline constexpr int kChunksPerBlock = kBlockColumns / kChunkColumns;

// The chunk at `column`, or zeros outside the tensor. Pass it through trim_chunk() before use;
// the two are apart so that a thread can have many loads in flight.
__device__ __forceinline__ uint4 load_chunk(const Tensor& input, int row, int column) {
  uint4 chunk = {0, 0, 0, 0};
  if (row < input.rows && column < input.columns) {
    chunk = __ldcg(reinterpret_cast<const uint4*>(input.row<Bf16>(row) + column));
  }
  return chunk;
}

// Clears the row's padding from a chunk, since it may hold NaN.
__device__ __forceinline__ uint4 trim_chunk(uint4 chunk, int columns_left) {
  const auto trim = [columns_left](uint32_t pair, int first) {
    return first >= columns_left ? 0 : (first + 1 == columns_left ? pair & 0xffff : pair);
  };
  if (columns_left < kChunkColumns) {
    chunk = {trim(chunk.x, 0), trim(chunk.y, 2), trim(chunk.z, 4), trim(chunk.w, 6)};
  }
  return chunk;
}

__device__ __forceinline__ float add_squares(float total, uint4 chunk) {
  const uint32_t pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (const uint32_t pair : pairs) {
    const float2 values = unpack_pair(pair);
    total = fmaf(values.y, values.y, fmaf(values.x, values.x, total));
  }
  return total;
}

__device__ __forceinline__ float inverse_root_mean(float squares, int columns, float epsilon) {
  return rsqrtf(fmaf(squares, 1.0F / static_cast<float>(columns), epsilon));
}

// A norm's weights for one chunk.
struct ChunkWeights {
  float4 low = {};
  float4 high = {};

  __device__ void load(const Norm& norm, int column, int columns) {
    if (column < columns) {
      low = *reinterpret_cast<const float4*>(norm.weight + column);
      high = *reinterpret_cast<const float4*>(norm.weight + column + 4);
    }
  }

  __device__ uint4 apply(uint4 chunk, float factor = 1) const {
    const auto scale = [factor](uint32_t pair, float first, float second) {
      const float2 values = unpack_pair(pair);
      return pack_pair(values.x * factor * first, values.y * factor * second);
    };
    return {scale(chunk.x, low.x, low.y), scale(chunk.y, low.z, low.w),
            scale(chunk.z, high.x, high.y), scale(chunk.w, high.z, high.w)};
  }
};

__device__ __forceinline__ float4 multiply_quads(float4 left, float4 right) {
  return {left.x * right.x, left.y * right.y, left.z * right.z, left.w * right.w};
}

// Every activation is a soft_ramp(), so one piece of code serves them all.
__device__ __forceinline__ float3 ramp_terms(Epilogue epilogue) {
  if (epilogue == Epilogue::gelu) {
    // Fitted for the least largest error, which is 3e-5: far below the rounding to BF16.
    return {0.79759827F, 0.036905394F, -0.00033161385F};
  }
  if (epilogue == Epilogue::silu || epilogue == Epilogue::relu) {
    return {epilogue == Epilogue::silu ? 0.5F : 1e30F, 0, 0};
  }
  return {0.79788456F, 0.035677408F, 0};
}

// Finishes one quad of sums, for any number of input rows.
class QuadWriter {
 public:
  // `quad` counts from the top of the matrix.
  __device__ QuadWriter(const Product& product, int quad)
      : QuadWriter(product, quad, product.epilogue) {}

  // Giving the product's epilogue as a constant leaves the others' code out.
  __device__ QuadWriter(const Product& product, int quad, Epilogue epilogue)
      : product_(product), epilogue_(epilogue), column_((is_gated(epilogue) ? 2 : 4) * quad) {
    if (column_ < product.output.columns) {
      units_ = product.weight.units(quad);
      if (product.bias != nullptr && is_gated(epilogue)) {
        const float* gates = product.bias + column_;
        const float* ups = gates + product.output.columns;
        bias_ = {gates[0], ups[0], gates[1], ups[1]};
      } else if (product.bias != nullptr) {
        bias_ = *reinterpret_cast<const float4*>(product.bias + column_);
      }
      if (product.gains != nullptr) {
        const float4 gains = *reinterpret_cast<const float4*>(product.gains + column_);
        units_ = multiply_quads(units_, gains);
        bias_ = multiply_quads(bias_, gains);
      }
    }
  }

  // What write() adds to. It is apart so that the load can start early.
  __device__ uint2 load_residual(int row) const {
    uint2 residual = {};
    if (epilogue_ == Epilogue::add && inside(row)) {
      residual = __ldcg(address<uint2, Bf16>(row));
    }
    return residual;
  }

  __device__ void write(int row, float4 sums, uint2 residual) const {
    if (!inside(row)) {
      return;
    }
    const float2 low = unpack_pair(residual.x);
    const float2 high = unpack_pair(residual.y);
    float4 values = {
        fmaf(sums.x, units_.x, bias_.x) + low.x, fmaf(sums.y, units_.y, bias_.y) + low.y,
        fmaf(sums.z, units_.z, bias_.z) + high.x, fmaf(sums.w, units_.w, bias_.w) + high.y};
    const float3 terms = ramp_terms(epilogue_);
    if (epilogue_ != Epilogue::store && epilogue_ != Epilogue::add && !is_gated(epilogue_)) {
      values = {soft_ramp(values.x, terms), soft_ramp(values.y, terms), soft_ramp(values.z, terms),
                soft_ramp(values.w, terms)};
    }
    if (epilogue_ == Epilogue::silu_gate) {
      *address<uint32_t, Bf16>(row) =
          pack_pair(silu(values.x) * values.y, silu(values.z) * values.w);
    } else if (epilogue_ == Epilogue::gelu_gate) {
      *address<uint32_t, Bf16>(row) =
          pack_pair(soft_ramp(values.x, terms) * values.y, soft_ramp(values.z, terms) * values.w);
    } else if (epilogue_ != Epilogue::add && product_.output.type == ScalarType::f32) {
      *address<float4, float>(row) = values;
    } else {
      *address<uint2, Bf16>(row) = {pack_pair(values.x, values.y), pack_pair(values.z, values.w)};
    }
  }

 private:
  __device__ bool inside(int row) const {
    return row < product_.output.rows && column_ < product_.output.columns;
  }

  template <typename Vector, typename Element>
  __device__ Vector* address(int row) const {
    return reinterpret_cast<Vector*>(product_.output.row<Element>(row) + column_);
  }

  const Product& product_;
  Epilogue epilogue_;
  int column_;
  float4 units_ = {};
  float4 bias_ = {};
};

// A warp's sums for one strip and `Rows` input rows, as the tensor cores leave them.
template <int Rows>
struct StripSums {
  // Each lane has two of every eight rows.
  static constexpr int kLaneRows = Rows / 4;

  float tiles[kTilesPerBlock][2 * kLaneRows] = {};

  __device__ static int row(int lane_row) {
    return 8 * (lane_row / 2) + 2 * (lane_index() % 4) + lane_row % 2;
  }

  __device__ float4 quad(int lane_row) const {
    const int first = 4 * (lane_row / 2) + lane_row % 2;
    return {tiles[0][first], tiles[0][first + 2], tiles[1][first], tiles[1][first + 2]};
  }

  // Adds one block's product with `inputs`, the shared address of rows laid out by
  // swizzled_offset(). Only `StoredRows` rows are there; the rest repeat them.
  template <int StoredRows = Rows, typename Tile>
  __device__ void add_block(const Tile (&weights)[kTilesPerBlock], uint32_t inputs) {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kStepsPerBlock; step += 2) {
      uint32_t left[kTilesPerBlock][2][4];
#pragma unroll
      for (int tile = 0; tile < kTilesPerBlock; ++tile) {
        weights[tile].decode(step, left[tile][0]);
        weights[tile].decode(step + 1, left[tile][1]);
      }
#pragma unroll
      for (int eight = 0; eight < Rows / 8; ++eight) {
        uint32_t right[4];
        load_matrices(right, inputs + swizzled_offset((8 * eight + lane % 8) % StoredRows,
                                                      2 * step + lane / 8));
#pragma unroll
        for (int tile = 0; tile < kTilesPerBlock; ++tile) {
          auto& sums = reinterpret_cast<float(&)[4]>(tiles[tile][4 * eight]);
          multiply_tiles(sums, left[tile][0], right[0], right[1]);
          multiply_tiles(sums, left[tile][1], right[2], right[3]);
        }
      }
    }
  }

  // The tensor cores idle meanwhile, so each common epilogue has straight code of its own.
  __device__ void write(const Product& product, int strip, int first_row) const {
    const int quad = strip * kQuadsPerStrip + lane_index() / 4;
    if (product.epilogue == Epilogue::add) {
      write_rows(QuadWriter(product, quad, Epilogue::add), first_row);
    } else if (product.epilogue == Epilogue::silu_gate) {
      write_rows(QuadWriter(product, quad, Epilogue::silu_gate), first_row);
    } else if (product.epilogue == Epilogue::gelu_gate) {
      write_rows(QuadWriter(product, quad, Epilogue::gelu_gate), first_row);
    } else if (product.epilogue == Epilogue::store) {
      write_rows(QuadWriter(product, quad, Epilogue::store), first_row);
    } else {
      write_rows(QuadWriter(product, quad), first_row);
    }
  }

 private:
  __device__ __forceinline__ void write_rows(const QuadWriter& writer, int first_row) const {
    constexpr int kRowsInFlight = divide_up(kLaneRows, divide_up(kLaneRows, 18));
#pragma unroll
    for (int first = 0; first < kLaneRows; first += kRowsInFlight) {
      uint2 residuals[kRowsInFlight];
#pragma unroll
      for (int index = 0; index < kRowsInFlight && first + index < kLaneRows; ++index) {
        residuals[index] = writer.load_residual(first_row + row(first + index));
      }
#pragma unroll
      for (int index = 0; index < kRowsInFlight && first + index < kLaneRows; ++index) {
        writer.write(first_row + row(first + index), quad(first + index), residuals[index]);
      }
    }
  }
};

// Starts a warp's copy of one block of weights to shared memory. Other blocks soon read those that
// are `Reused`.
template <typename Tile, bool Reused = false>
__device__ __forceinline__ void copy_weights_async(uint32_t destination, const std::byte* block,
                                                   bool wanted = true) {
  constexpr int kWarpBytes = 16 * kWarpSize;
  const int lane_offset = 16 * lane_index();
  const uint32_t lane_destination =
      Reused ? destination + lane_offset : whole_address(destination + lane_offset);
#pragma unroll
  for (int offset = 0; offset < Tile::kBlockBytes; offset += kWarpBytes) {
    const bool inside =
        offset + kWarpBytes <= Tile::kBlockBytes || offset + lane_offset < Tile::kBlockBytes;
    if constexpr (Reused) {
      copy_async_if(wanted && inside, lane_destination + offset, block + offset + lane_offset);
    } else {
      stream_async_if(wanted && inside, lane_destination + offset, block + offset + lane_offset);
    }
  }
}

// Starts the copy, by `Threads` threads, of one block of `Rows` input rows to shared memory, laid
// out by swizzled_offset(). Columns past the end become zero. Rows past it keep what they held,
// which reaches only sums that are dropped.
template <int Rows, int Threads>
__device__ __forceinline__ void copy_inputs_async(const Tensor& input, int first_row, int block,
                                                  uint32_t destination) {
  constexpr int kRowsPerCopy = Threads / kChunksPerBlock;
  const int chunk = static_cast<int>(threadIdx.x % kChunksPerBlock);
  const int row = static_cast<int>(threadIdx.x % Threads / kChunksPerBlock);
  const int column = block * kBlockColumns + chunk * kChunkColumns;
  const int rows_left = input.rows - first_row - row;
  const Bf16* source = input.row<Bf16>(first_row + row) + column;
  if ((block + 1) * kBlockColumns <= input.columns) {
#pragma unroll
    for (int skip = 0; skip < Rows; skip += kRowsPerCopy, source += kRowsPerCopy * input.stride) {
      const int offset = swizzled_offset(row + skip % 8, chunk) + swizzled_offset(skip / 8 * 8, 0);
      copy_async_if(skip < rows_left, destination + offset, source);
    }
    return;
  }
  const int bytes = sizeof(Bf16) * min(max(input.columns - column, 0), kChunkColumns);
#pragma unroll 1
  for (int skip = 0; skip < min(Rows, rows_left); skip += kRowsPerCopy) {
    copy_async(destination + swizzled_offset(row + skip, chunk),
               bytes > 0 ? source + skip * input.stride : input.data, bytes);
  }
}

template <typename Tile>
__device__ __forceinline__ void load_tiles(Tile (&tiles)[kTilesPerBlock], const std::byte* block) {
#pragma unroll
  for (int tile = 0; tile < kTilesPerBlock; ++tile) {
    tiles[tile].load(block + tile * Tile::kTileBytes, lane_index());
  }
}

}  // namespace sloop::cuda
