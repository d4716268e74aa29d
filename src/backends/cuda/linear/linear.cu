// Chooses the kernels for a Linear.

#include "backends/cuda/linear/linear.h"

#include <algorithm>

#include "backends/cuda/encoder.h"
#include "backends/cuda/lattice/lattice.h"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/slices.cuh"

namespace sloop::cuda {
namespace {

// Writes input * norm.weight to `weighted`, and each row's norm_factor(). One block for each row.
__global__ void weigh_kernel(const __grid_constant__ Product product, Tensor weighted,
                             float* factors) {
  __shared__ float slice_squares[kSlices];
  const int row = static_cast<int>(blockIdx.x);
  const int slice = warp_index();
  release_next_kernel();
  const float squares = weigh_slice(product, row, slice, [&](int, int column, uint4 chunk) {
    if (column < weighted.columns) {
      *reinterpret_cast<uint4*>(weighted.row<Bf16>(row) + column) = chunk;
    }
  });
  if (lane_index() == 0) {
    slice_squares[slice] = squares;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    factors[row] = norm_factor(product, slice_squares);
  }
}

bool is_large_batch(const Context& context, int rows) {
  return context.hopper && rows > kMostMediumRows;
}

size_t product_scratch_bytes(const Context& context, int generated_rows) {
  return is_large_batch(context, generated_rows)
             ? large_batch_scratch_bytes(context, generated_rows)
             : 0;
}

void multiply_generated_rows(const Context& context, Product product, const Variant& variant) {
  if (!variant.medium &&
      try_multiply_small_batch(context, product, variant.blocks_per_multiprocessor)) {
    return;
  }
  const int rows = product.input.rows;
  float* factors = nullptr;
  if (product.norm.weight != nullptr) {
    const NormScratch scratch(context, product.input, product_scratch_bytes(context, rows));
    launch(context, weigh_kernel, {.grid = rows, .block = kSliceThreads}, product, scratch.rows,
           scratch.factors);
    product.input = scratch.rows;
    factors = scratch.factors;
  }
  if (!variant.medium && is_large_batch(context, rows)) {
    multiply_large_batch_hopper(context, product, factors, variant.patch);
  } else {
    multiply_medium_batch(context, product, factors);
  }
}

void multiply_prompt_rows(const Context& context, const Product& product) {
  if (!context.hopper) {
    multiply_tiled(context, normalize_ahead(context, product));
  } else if (context.batch_invariant || !try_multiply_short_prompt_hopper(context, product)) {
    multiply_tiled_hopper(context, normalize_ahead(context, product));
  }
}

}  // namespace

Product normalize_ahead(const Context& context, Product product) {
  if (product.norm.weight != nullptr) {
    const Tensor normalized =
        NormScratch(context, product.input, tiled_scratch_bytes(context)).rows;
    normalize_rows(context, product.input, product.norm, normalized);
    product.input = normalized;
    product.norm = {};
  }
  return product;
}

void normalize_rows(const Context& context, const Tensor& input, const Norm& norm,
                    const Tensor& output) {
  normalize(context, {.input = input, .norm = norm, .output = output});
}

size_t linear_scratch_bytes(const Context& context, const Workload& workload) {
  const BatchLimits& limits = workload.limits;
  const int generated_rows = std::max(limits.generated_rows, limits.outputs);
  return std::max(
      NormScratch::bytes(limits.prompt_rows, workload.widest_input) + tiled_scratch_bytes(context),
      NormScratch::bytes(generated_rows, workload.widest_input) +
          product_scratch_bytes(context, generated_rows));
}

void linear(const Context& context, const Linear& op) {
  if (op.input.rows == 0) {
    return;
  }
  if (is_lattice(op.weight->format())) {
    multiply_lattice(context, op);
  } else if (op.weight->rounds_input(op.role, op.input.rows)) {
    multiply_rounded(context, op);
  } else if (op.role == RowRole::prompt) {
    multiply_prompt_rows(context, Product(op));
  } else {
    multiply_generated_rows(context, Product(op), chosen_variant(context, op));
  }
}

}  // namespace sloop::cuda
