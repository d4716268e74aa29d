#include "backends/cuda/draft.h"

#include "backends/cuda/instructions.cuh"
#include "backends/cuda/launch.cuh"

namespace sloop::cuda {
namespace {

constexpr int kThreads = 256;
// A row is joined by one block, whose time is the number of trips that each thread makes to memory.
constexpr int kJoinThreads = 512;
constexpr int kJoinBatch = 5;

__device__ __forceinline__ int own_column() {
  return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
}

// Grid: [rows, runs of columns].
template <typename Element>
__global__ void copy_kernel(const CopyRows op) {
  begin_kernel();
  const int column = own_column();
  if (column < op.input.columns) {
    const Element value = op.input.row<Element>(blockIdx.x)[column];
    Element& output = op.output.row<Element>(blockIdx.x)[op.first_column + column];
    output = op.adds ? output + value : value;
  }
}

// What one column brings to a joined row, before the factors of the norms.
struct JoinColumn {
  float embedding = 0;
  float hidden = 0;
  float final_weight = 0;

  __device__ JoinColumn(const JoinHidden& op, const Segment& segment, int row, int column) {
    if (column >= op.hidden.columns) {
      return;
    }
    embedding = __bfloat162float(op.embeddings.row<Bf16>(row)[column]);
    final_weight = op.final_norm.weight[column];
    if (op.carried == nullptr || row > segment.first_row) {
      hidden = __bfloat162float(op.hidden.row<Bf16>(op.carried == nullptr ? row : row - 1)[column]);
    } else if (segment.cached_tokens > 0) {
      hidden = op.carried[int64_t{segment.sequence} * op.hidden.columns + column];
    }
  }
};

// A block for each row. One pass gives all three sums of squares, since the first of the hidden
// state's two norms scales the second's sum by a common factor.
__global__ void __launch_bounds__(kJoinThreads) join_kernel(const JoinHidden op) {
  constexpr int kWarps = kJoinThreads / kWarpSize;
  __shared__ float warp_squares[3][kWarps];
  const int row = static_cast<int>(blockIdx.x);
  const int width = op.hidden.columns;
  const Segment segment = op.batch.segments[op.batch.rows[row].segment];
  begin_kernel();

  float squares[3] = {};
#pragma unroll kJoinBatch
  for (int column = static_cast<int>(threadIdx.x); column < width; column += kJoinThreads) {
    const JoinColumn values(op, segment, row, column);
    const float weighted = values.hidden * values.final_weight;
    squares[0] = fmaf(values.embedding, values.embedding, squares[0]);
    squares[1] = fmaf(values.hidden, values.hidden, squares[1]);
    squares[2] = fmaf(weighted, weighted, squares[2]);
  }
#pragma unroll
  for (int sum = 0; sum < 3; ++sum) {
    warp_squares[sum][warp_index()] = warp_sum(squares[sum]);
  }
  __syncthreads();
  const auto mean = [&](int sum) {
    return warp_sum<kWarps>(warp_squares[sum][threadIdx.x % kWarps]) / static_cast<float>(width);
  };
  const float embedding_factor = rsqrtf(mean(0) + op.embedding_norm.epsilon);
  const float final_factor = rsqrtf(mean(1) + op.final_norm.epsilon);
  const float hidden_factor =
      final_factor * rsqrtf(mean(2) * final_factor * final_factor + op.hidden_norm.epsilon);

  Bf16* __restrict__ output = op.output.row<Bf16>(row);
#pragma unroll kJoinBatch
  for (int column = static_cast<int>(threadIdx.x); column < width; column += kJoinThreads) {
    const JoinColumn values(op, segment, row, column);
    output[column] =
        __float2bfloat16(values.embedding * embedding_factor * op.embedding_norm.weight[column]);
    output[width + column] = __float2bfloat16(values.hidden * values.final_weight * hidden_factor *
                                              op.hidden_norm.weight[column]);
  }
}

// Grid: [segments, runs of columns].
__global__ void carry_kernel(const CarryHidden op) {
  const Segment segment = op.batch.segments[blockIdx.x];
  begin_kernel();
  const int kept = op.kept == nullptr ? segment.row_count : op.kept[blockIdx.x];
  const int column = own_column();
  if (column < op.hidden.columns) {
    op.carried[int64_t{segment.sequence} * op.hidden.columns + column] =
        __bfloat162float(op.hidden.row<Bf16>(segment.first_row + kept - 1)[column]);
  }
}

// Later kernels read their batch and their caches before they wait, so this one releases them only
// by ending.
__global__ void stage_kernel(const StageDrafts op) {
  wait_for_earlier_kernels();
  const int index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (index < op.segments) {
    op.stage(index);
  }
  __threadfence();
}

Launch over_columns(int rows, int columns) {
  return {.grid = dim3(rows, divide_up(columns, kThreads)), .block = kThreads};
}

}  // namespace

void copy_rows(const Context& context, const CopyRows& op) {
  launch(context, op.input.type == ScalarType::f32 ? copy_kernel<float> : copy_kernel<Bf16>,
         over_columns(op.input.rows, op.input.columns), op);
}

void join_hidden(const Context& context, const JoinHidden& op) {
  launch(context, join_kernel, {.grid = op.batch.shape.rows, .block = kJoinThreads}, op);
}

void carry_hidden(const Context& context, const CarryHidden& op) {
  launch(context, carry_kernel, over_columns(op.batch.shape.segments, op.hidden.columns), op);
}

void stage_drafts(const Context& context, const StageDrafts& op) {
  launch(context, stage_kernel, {.grid = divide_up(op.segments, kWarpSize), .block = kWarpSize},
         op);
}

}  // namespace sloop::cuda
