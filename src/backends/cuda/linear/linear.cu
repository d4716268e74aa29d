// Chooses the kernels for a Linear.

#include "backends/cuda/linear/linear.h"

#include <algorithm>

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda {
namespace {

constexpr int kNormWarps = 4;

// One thread block for each row. The second pass finds the row in L2.
__global__ void normalize_kernel(Tensor input, Norm norm, Tensor output) {
  constexpr int kPassColumns = kNormWarps * kWarpSize * kChunkColumns;
  __shared__ float warp_squares[kNormWarps];
  const int row = static_cast<int>(blockIdx.x);
  const int first_column = static_cast<int>(threadIdx.x) * kChunkColumns;
  const auto chunk_at = [&](int column) {
    return trim_chunk(load_chunk(input, row, column), input.columns - column);
  };
  begin_kernel();

  float squares = 0;
  for (int column = first_column; column < input.columns; column += kPassColumns) {
    squares = add_squares(squares, chunk_at(column));
  }
  squares = warp_sum(squares);
  if (lane_index() == 0) {
    warp_squares[threadIdx.x / kWarpSize] = squares;
  }
  __syncthreads();
  squares = warp_sum<kNormWarps>(warp_squares[threadIdx.x % kNormWarps]);

  const float factor = inverse_root_mean(squares, input.columns, norm.epsilon);
  for (int column = first_column; column < input.columns; column += kPassColumns) {
    ChunkWeights weights;
    weights.load(norm, column, input.columns);
    *reinterpret_cast<uint4*>(output.row<Bf16>(row) + column) =
        weights.apply(chunk_at(column), factor);
  }
}

void multiply_prompt_rows(const Context& context, Product product) {
  if (product.norm.weight != nullptr) {
    const Tensor normalized = NormScratch(context, product.input).rows;
    normalize_rows(context, product.input, product.norm, normalized);
    product.input = normalized;
    product.norm = {};
  }
  if (context.hopper) {
    multiply_tiled_hopper(context, product);
  } else {
    multiply_tiled(context, product);
  }
}

}  // namespace

void normalize_rows(const Context& context, const Tensor& input, const Norm& norm,
                    const Tensor& output) {
  launch(context, normalize_kernel, {.grid = input.rows, .block = kNormWarps * kWarpSize}, input,
         norm, output);
}

size_t linear_scratch_bytes(const Workload& workload) {
  const BatchLimits& limits = workload.limits;
  return NormScratch::bytes(std::max({limits.prompt_rows, limits.generated_rows, limits.outputs}),
                            workload.widest_input);
}

void linear(const Context& context, const Linear& op) {
  if (op.input.rows == 0) {
    return;
  }
  if (op.role == RowRole::prompt) {
    multiply_prompt_rows(context, Product(op));
  } else if (op.input.rows > 1 || !try_multiply_one_row(context, Product(op))) {
    multiply_few_rows(context, Product(op));
  }
}

}  // namespace sloop::cuda
