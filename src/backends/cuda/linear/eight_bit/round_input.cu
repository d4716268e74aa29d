// Normalises the input's rows and rounds them. A thread block holds one row in its registers.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "weights/formats/whole_rows.h"

namespace sloop::cuda {
namespace eight_bit {
namespace {

constexpr int kMostThreads = 512;
constexpr int kRunColumns = 2 * kChunkColumns;  // What a thread reorders at a time.
constexpr int kMostRuns = 4;                    // For each thread.
static_assert(kMostThreads * kMostRuns * kRunColumns == kMostRoundedColumns);

// Unlike fmaxf(), it keeps a NaN.
__device__ __forceinline__ float larger(float first, float second) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(first) : "f"(second));
  return first;
}

// Gives every thread of the block the combination of all their values. 0 must be neutral.
template <typename Combine>
__device__ float across_block(float value, float (&warp_values)[kWarpSize], Combine combine) {
  const auto across_warp = [&](float own) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      own = combine(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    return own;
  };
  warp_values[threadIdx.x / kWarpSize] = across_warp(value);
  __syncthreads();
  return across_warp(lane_index() * kWarpSize < blockDim.x ? warp_values[lane_index()] : 0);
}

struct Chunk {
  __device__ explicit Chunk(uint4 bits) {
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int pair = 0; pair < kChunkColumns / 2; ++pair) {
      values[2 * pair] = unpack_pair(pairs[pair]).x;
      values[2 * pair + 1] = unpack_pair(pairs[pair]).y;
    }
  }

  // From a vector that covers the chunk.
  __device__ explicit Chunk(const float* vector) {
    reinterpret_cast<float4&>(values[0]) = *reinterpret_cast<const float4*>(vector);
    reinterpret_cast<float4&>(values[4]) = *reinterpret_cast<const float4*>(vector + 4);
  }

  alignas(16) float values[kChunkColumns];
};

// A thread's share of a row.
template <int Runs>
class RowShare {
 public:
  __device__ RowShare(const Tensor& input, const Norm& norm)
      : norm_(norm), columns_(input.columns) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      chunks_[chunk] = load_chunk(input, static_cast<int>(blockIdx.x), column(chunk));
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      chunks_[chunk] = trim_chunk(chunks_[chunk], columns_ - column(chunk));
    }
    if (norm.weight != nullptr) {
      measure();
    }
  }

  __device__ static int column(int chunk) {
    const int run = static_cast<int>(chunk / 2 * blockDim.x + threadIdx.x);
    return run * kRunColumns + chunk % 2 * kChunkColumns;
  }

  // With zeros past the row's end.
  __device__ Chunk normalized(int chunk) const {
    Chunk result(chunks_[chunk]);
    const int first = column(chunk);
    if (norm_.weight != nullptr && first < columns_) {
      const Chunk weights(norm_.weight + first);
      const Chunk bias = norm_.bias == nullptr ? Chunk(uint4{}) : Chunk(norm_.bias + first);
#pragma unroll
      for (int index = 0; index < kChunkColumns; ++index) {
        const float plain = (result.values[index] - mean_) * factor_;
        const float value = fmaf(plain, weights.values[index], bias.values[index]);
        result.values[index] = first + index < columns_ ? value : 0;
      }
    }
    return result;
  }

  __device__ float largest() const {
    __shared__ float warp_largest[kWarpSize];
    float largest = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Chunk own = normalized(chunk);
#pragma unroll
      for (const float value : own.values) {
        largest = larger(largest, fabsf(value));
      }
    }
    return across_block(largest, warp_largest, larger);
  }

 private:
  static constexpr int kChunks = 2 * Runs;

  // The sum over the row of term(value - mean).
  template <typename Term>
  __device__ float sum(float (&warp_sums)[kWarpSize], Term term) const {
    float total = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Chunk own(chunks_[chunk]);
#pragma unroll
      for (int index = 0; index < kChunkColumns; ++index) {
        total += column(chunk) + index < columns_ ? term(own.values[index] - mean_) : 0;
      }
    }
    return across_block(total, warp_sums, [](float first, float second) { return first + second; });
  }

  __device__ void measure() {
    __shared__ float warp_sums[2][kWarpSize];
    if (norm_.centered) {
      mean_ = sum(warp_sums[0], [](float value) { return value; }) / static_cast<float>(columns_);
    }
    const float squares = sum(warp_sums[1], [](float value) { return value * value; });
    factor_ = inverse_root_mean(squares, columns_, norm_.epsilon);
  }

  const Norm& norm_;
  int columns_;
  uint4 chunks_[kChunks];
  float mean_ = 0;
  float factor_ = 1;
};

template <Precision Kind>
__device__ uint32_t round_four(float4 values) {
  uint32_t four = 0;
  if constexpr (Kind == Precision::int8) {
    asm("{ .reg .b32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0;"
        " cvt.pack.sat.s8.s32.b32 %0, %2, %1, high; }"
        : "=r"(four)
        : "r"(__float2int_rn(values.x)), "r"(__float2int_rn(values.y)),
          "r"(__float2int_rn(values.z)), "r"(__float2int_rn(values.w)));
  } else {
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
        " cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(four)
        : "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w));
#endif
  }
  return four;
}

template <Precision Kind, int Runs>
__global__ __launch_bounds__(kMostThreads, 2) void round_kernel(const Tensor input,
                                                                const __grid_constant__ Norm norm,
                                                                const InputRounding rounding,
                                                                const RoundedInput rounded) {
  release_next_kernel();
  for (const float* vector : {norm.weight, norm.bias}) {
    if (vector != nullptr && RowShare<Runs>::column(0) < input.columns) {
      prefetch_to_l2(vector + RowShare<Runs>::column(0));
    }
  }
  wait_for_earlier_kernels();
  const RowShare<Runs> share(input, norm);

  float scale = rounding.scale;
  if (scale == 0) {
    const float largest = share.largest();
    scale =
        larger(largest, kLeastRowRange) / (Kind == Precision::int8 ? kLargestInt8 : kLargestE4m3);
    if (rounding.largest_seen != nullptr && threadIdx.x == 0) {
      // The bits of magnitudes are in their order, with NaN last.
      atomicMax(reinterpret_cast<uint32_t*>(rounding.largest_seen), __float_as_uint(largest));
    }
  }
  if (threadIdx.x == 0) {
    rounded.scales[blockIdx.x] = scale;
  }

  const float inverse = 1 / scale;
  std::byte* codes = rounded.codes + static_cast<size_t>(blockIdx.x) * rounded.stride;
#pragma unroll
  for (int run = 0; run < Runs; ++run) {
    const Chunk low = share.normalized(2 * run);
    const Chunk high = share.normalized(2 * run + 1);
    const auto four = [&](int first) {
      return round_four<Kind>({low.values[first] * inverse, low.values[first + 1] * inverse,
                               high.values[first] * inverse, high.values[first + 1] * inverse});
    };
    if (const int column = share.column(2 * run); column < rounded.stride) {
      *reinterpret_cast<uint4*>(codes + column) = {four(0), four(2), four(4), four(6)};
    }
  }
}

template <int Runs>
void launch_rounding(const Context& context, const Linear& op, const RoundedInput& rounded) {
  const InputRounding& rounding = op.weight->input_rounding();
  launch(context,
         rounding.precision == Precision::int8 ? round_kernel<Precision::int8, Runs>
                                               : round_kernel<Precision::fp8, Runs>,
         {.grid = op.input.rows,
          .block = round_up(divide_up(rounded.stride, Runs * kRunColumns), kWarpSize)},
         op.input, op.norm, rounding, rounded);
}

}  // namespace

RoundedInput round_input(const Context& context, const Linear& op) {
  const size_t rows = op.input.rows;
  RoundedInput rounded = {.stride = round_up(op.input.columns, RoundedInput::kColumnMultiple)};
  rounded.codes = context.take_scratch(rows * (rounded.stride + sizeof(float)));
  rounded.scales = reinterpret_cast<float*>(rounded.codes + rows * rounded.stride);
  // A short row is bound by latency, and a long one by how many fit on a multiprocessor.
  if (rounded.stride <= kMostThreads / 2 * kRunColumns) {
    launch_rounding<1>(context, op, rounded);
  } else {
    launch_rounding<kMostRuns>(context, op, rounded);
  }
  return rounded;
}

}  // namespace eight_bit

void multiply_rounded(const Context& context, const Linear& op) {
  const eight_bit::RoundedInput input = eight_bit::round_input(context, op);
  Product product(op);
  product.weight.unit = 1;
  if (context.hopper && op.weight->input_rounding().precision == Precision::fp8) {
    eight_bit::multiply_on_hopper(context, product, input);
  } else {
    eight_bit::multiply_portably(context, product, input);
  }
}

}  // namespace sloop::cuda
