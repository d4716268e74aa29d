// The ops of ops/encoder.h. All are bound by memory, so most take eight columns in a thread.

#include "backends/cuda/encoder.h"

#include <algorithm>

#include "backends/cuda/instructions.cuh"
#include "backends/cuda/launch.cuh"

namespace sloop::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kRunColumns = 8;
constexpr int kWarpColumns = kWarpSize * kRunColumns;

// Neighbouring columns of a row. `Count` is 1, or kRunColumns on a 16-byte boundary.
template <int Count>
struct Run {
  float values[Count] = {};

  __device__ static Run from_pairs(uint4 pairs) {
    const float2 parts[] = {unpack_pair(pairs.x), unpack_pair(pairs.y), unpack_pair(pairs.z),
                            unpack_pair(pairs.w)};
    return bit_cast<Run>(parts);
  }

  __device__ static Run load(const float* source) {
    if constexpr (Count == 1) {
      return {{*source}};
    } else {
      const auto* vectors = reinterpret_cast<const float4*>(source);
      const float4 parts[] = {vectors[0], vectors[1]};
      return bit_cast<Run>(parts);
    }
  }

  __device__ static Run load(const Tensor& tensor, int64_t row, int column) {
    if (tensor.type == ScalarType::f32) {
      return load(tensor.row<float>(row) + column);
    }
    const Bf16* source = tensor.row<Bf16>(row) + column;
    if constexpr (Count == 1) {
      return {{__bfloat162float(*source)}};
    } else {
      return from_pairs(*reinterpret_cast<const uint4*>(source));
    }
  }

  __device__ void store(Bf16* destination) const {
    if constexpr (Count == 1) {
      *destination = __float2bfloat16(values[0]);
    } else {
      *reinterpret_cast<uint4*>(destination) = {
          pack_pair(values[0], values[1]), pack_pair(values[2], values[3]),
          pack_pair(values[4], values[5]), pack_pair(values[6], values[7])};
    }
  }
};

using WideRun = Run<kRunColumns>;

constexpr int kHeldRuns = 2;
constexpr int kMostNormThreads = 512;

// A block for each row. A thread keeps its first runs in registers over the three passes, and has
// their weights before the previous kernel has ended.
__global__ void __launch_bounds__(kMostNormThreads) normalize_kernel(const Normalize op) {
  __shared__ float warp_sums[2][kWarpSize];
  const int width = op.input.columns;
  const int first = static_cast<int>(threadIdx.x) * kRunColumns;
  const int step = static_cast<int>(blockDim.x) * kRunColumns;
  const auto load_floats = [&](const float* values, int column) {
    return values == nullptr || column >= width ? WideRun{} : WideRun::load(values + column);
  };
  const auto load_input = [&](int column) {
    const auto* source = reinterpret_cast<const uint4*>(op.input.row<Bf16>(blockIdx.x) + column);
    return column < width ? __ldcg(source) : uint4{};
  };
  release_next_kernel();
  WideRun weights[kHeldRuns];
  WideRun biases[kHeldRuns];
#pragma unroll
  for (int index = 0; index < kHeldRuns; ++index) {
    weights[index] = load_floats(op.norm.weight, first + index * step);
    biases[index] = load_floats(op.norm.bias, first + index * step);
  }
  wait_for_earlier_kernels();
  uint4 held[kHeldRuns];
#pragma unroll
  for (int index = 0; index < kHeldRuns; ++index) {
    held[index] = load_input(first + index * step);
  }

  const auto for_each_run = [&](auto body) {
#pragma unroll
    for (int index = 0; index < kHeldRuns; ++index) {
      if (const int column = first + index * step; column < width) {
        body(column, WideRun::from_pairs(held[index]), weights[index], biases[index]);
      }
    }
#pragma unroll 1
    for (int column = first + kHeldRuns * step; column < width; column += step) {
      body(column, WideRun::from_pairs(load_input(column)), load_floats(op.norm.weight, column),
           load_floats(op.norm.bias, column));
    }
  };
  const auto mean_of = [&](float* parts, auto term) {
    float sum = 0;
    for_each_run([&](int column, const WideRun& run, const WideRun&, const WideRun&) {
#pragma unroll
      for (int index = 0; index < kRunColumns; ++index) {
        sum += column + index < width ? term(run.values[index]) : 0;
      }
    });
    parts[threadIdx.x / kWarpSize] = warp_sum(sum);
    __syncthreads();
    const bool is_part = lane_index() * kWarpSize < blockDim.x;
    return __fdividef(warp_sum(is_part ? parts[lane_index()] : 0), static_cast<float>(width));
  };

  const float mean =
      op.norm.centered ? mean_of(warp_sums[0], [](float value) { return value; }) : 0;
  const float variance =
      mean_of(warp_sums[1], [mean](float value) { return (value - mean) * (value - mean); });
  const float factor = rsqrtf(variance + op.norm.epsilon);
  for_each_run([&](int column, WideRun run, const WideRun& weight, const WideRun& bias) {
#pragma unroll
    for (int index = 0; index < kRunColumns; ++index) {
      run.values[index] =
          fmaf((run.values[index] - mean) * factor, weight.values[index], bias.values[index]);
    }
    run.store(op.output.row<Bf16>(blockIdx.x) + column);
  });
}

// A thread for each run of the output.
template <int Count>
__global__ void __launch_bounds__(kThreads) gather_kernel(const GatherRows op) {
  const int runs = op.output.columns / Count;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t row = thread / runs;
  const int column = static_cast<int>(thread - row * runs) * Count;
  begin_kernel();
  if (row >= op.output.rows) {
    return;
  }

  const bool joins = op.mode == Gather::join;
  const int first_tap = column / op.source.columns;
  const int end_tap = joins ? first_tap + 1 : op.indices.taps;
  auto sums = op.mode == Gather::add ? Run<Count>::load(op.output, row, column) : Run<Count>{};
  bool writes = joins;
  for (int tap = first_tap; tap < end_tap; ++tap) {
    const int32_t source_row = op.indices.at(row, tap);
    if (source_row < 0) {
      continue;
    }
    const float weight = op.weights == nullptr ? 1 : op.weights[row * op.indices.taps + tap];
    const auto run =
        Run<Count>::load(op.source, source_row, column - first_tap * op.source.columns);
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      sums.values[index] = fmaf(weight, run.values[index], sums.values[index]);
    }
    writes = true;
  }
  if (writes) {
    sums.store(op.output.row<Bf16>(row) + column);
  }
}

// Grid: [rows, runs of kThreads columns].
__global__ void __launch_bounds__(kThreads) multiply_add_kernel(const MultiplyAdd op) {
  const int64_t row = blockIdx.x;
  const int column = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  begin_kernel();
  if (column >= op.output.columns) {
    return;
  }
  const auto value = [&](const Tensor& operand, float absent) {
    return operand.data == nullptr
               ? absent
               : Run<1>::load(operand, MultiplyAdd::row_of(operand, row), column).values[0];
  };
  const float sum = fmaf(value(op.input, 0), value(op.factors, 1), value(op.addend, 0));
  const float result = op.sine ? sinf(sum) : sum;
  if (op.output.type == ScalarType::f32) {
    op.output.row<float>(row)[column] = result;
  } else {
    op.output.row<Bf16>(row)[column] = __float2bfloat16(result);
  }
}

// Grid: [ranges, runs of kWarpColumns]. The warps take a range's rows in turn.
__global__ void __launch_bounds__(kThreads) pool_kernel(const Pool op) {
  static_assert(kThreads == kWarpColumns);
  __shared__ float parts[kWarps][kWarpColumns];
  const bool averages = op.reduction == Reduction::mean;
  const float nothing = averages ? 0 : -INFINITY;
  const auto combine = [averages](float left, float right) {
    return averages ? left + right : fmaxf(left, right);
  };
  const int first_column = static_cast<int>(blockIdx.y) * kWarpColumns;
  const int lane_column = lane_index() * kRunColumns;
  const int warp = warp_index();
  begin_kernel();

  const RowRange range = op.ranges[blockIdx.x];
  WideRun part;
#pragma unroll
  for (float& value : part.values) {
    value = nothing;
  }
  if (first_column + lane_column < op.input.columns) {
    for (int row = warp; row < range.count; row += kWarps) {
      const WideRun run = WideRun::load(op.input, range.first + row, first_column + lane_column);
#pragma unroll
      for (int index = 0; index < kRunColumns; ++index) {
        part.values[index] = combine(part.values[index], run.values[index]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < kRunColumns; ++index) {
    parts[warp][lane_column + index] = part.values[index];
  }
  __syncthreads();

  const int column = first_column + static_cast<int>(threadIdx.x);
  if (column >= op.input.columns) {
    return;
  }
  float result = nothing;
  for (const auto& of_warp : parts) {
    result = combine(result, of_warp[threadIdx.x]);
  }
  result = averages ? result / static_cast<float>(range.count) : result;
  if (op.output.type == ScalarType::f32) {
    op.output.row<float>(blockIdx.x)[column] = result;
  } else {
    op.output.row<Bf16>(blockIdx.x)[column] = __float2bfloat16(result);
  }
}

}  // namespace

void normalize(const Context& context, const Normalize& op) {
  if (op.input.rows > 0) {
    const int threads = round_up(divide_up(op.input.columns, kHeldRuns * kRunColumns), kWarpSize);
    launch(context, normalize_kernel,
           {.grid = op.input.rows, .block = std::min(threads, kMostNormThreads)}, op);
  }
}

void gather_rows(const Context& context, const GatherRows& op) {
  const bool wide = op.source.columns % kRunColumns == 0 && op.source.stride % kRunColumns == 0 &&
                    reinterpret_cast<uintptr_t>(op.source.data) % sizeof(uint4) == 0;
  const int64_t runs = int64_t{op.output.rows} * op.output.columns / (wide ? kRunColumns : 1);
  if (runs > 0) {
    launch(context, wide ? gather_kernel<kRunColumns> : gather_kernel<1>,
           {.grid = static_cast<unsigned>(divide_up(runs, kThreads)), .block = kThreads}, op);
  }
}

void multiply_add(const Context& context, const MultiplyAdd& op) {
  if (op.output.rows > 0) {
    launch(
        context, multiply_add_kernel,
        {.grid = dim3(op.output.rows, divide_up(op.output.columns, kThreads)), .block = kThreads},
        op);
  }
}

void pool(const Context& context, const Pool& op) {
  if (op.output.rows > 0) {
    launch(context, pool_kernel,
           {.grid = dim3(op.output.rows, divide_up(op.input.columns, kWarpColumns)),
            .block = kThreads},
           op);
  }
}

}  // namespace sloop::cuda
