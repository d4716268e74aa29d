// Normalises the input's rows and rounds them. A thread block holds one row in its registers.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/eight_bit/eight_bit.h"
#include "backends/cuda/linear/eight_bit/operands.cuh"
#include "weights/formats/whole_rows.h"

namespace sloop::cuda {
namespace eight_bit {
namespace {

constexpr int kMostThreads = 512;
constexpr int kMostChunks = 8;  // For each thread.
static_assert(kMostThreads * kMostChunks * kChunkColumns == kMostRoundedColumns);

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
  Chunk() = default;

  __device__ explicit Chunk(uint4 bits) {
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int pair = 0; pair < kChunkColumns / 2; ++pair) {
      values[2 * pair] = unpack_pair(pairs[pair]).x;
      values[2 * pair + 1] = unpack_pair(pairs[pair]).y;
    }
  }

  __device__ explicit Chunk(const float* vector) {
    reinterpret_cast<float4&>(values[0]) = *reinterpret_cast<const float4*>(vector);
    reinterpret_cast<float4&>(values[4]) = *reinterpret_cast<const float4*>(vector + 4);
  }

  __device__ void trim(int columns_left) {
    if (columns_left < kChunkColumns) {
#pragma unroll
      for (int index = 0; index < kChunkColumns; ++index) {
        values[index] = index < columns_left ? values[index] : 0;
      }
    }
  }

  alignas(16) float values[kChunkColumns];
};

// Where one of the thread's chunks starts.
__device__ __forceinline__ int chunk_column(int chunk) {
  return static_cast<int>(chunk * blockDim.x + threadIdx.x) * kChunkColumns;
}

// A thread's share of a row, with zeros past its end. Making one waits for earlier kernels.
template <int Chunks>
class PlainShare {
 public:
  static constexpr int kChunks = Chunks;
  static constexpr int kLeastBlocks = 2;

  __device__ PlainShare(const Tensor& input, const Norm& /*norm*/) {
    wait_for_earlier_kernels();
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      chunks_[chunk] = load_chunk(input, static_cast<int>(blockIdx.x), chunk_column(chunk));
    }
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      chunks_[chunk] = trim_chunk(chunks_[chunk], input.columns - chunk_column(chunk));
    }
  }

  __device__ Chunk operator[](int chunk) const { return Chunk(chunks_[chunk]); }

  __device__ float largest() const {
    __nv_bfloat162 both = {0, 0};
#pragma unroll
    for (const uint4& chunk : chunks_) {
      const uint32_t pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
      for (const uint32_t pair : pairs) {
        both = __hmax2_nan(both, __habs2(bit_cast<__nv_bfloat162>(pair)));
      }
    }
    return larger(__low2float(both), __high2float(both));
  }

 private:
  uint4 chunks_[Chunks];
};

// The same, after a norm.
template <int Chunks>
class NormalizedShare {
 public:
  static constexpr int kChunks = Chunks;
  static constexpr int kLeastBlocks = 1;

  __device__ NormalizedShare(const Tensor& input, const Norm& norm) : columns_(input.columns) {
    __shared__ float warp_sums[2][kWarpSize];
    const Affine first = load_affine(norm, 0);
    const PlainShare<Chunks> plain(input, norm);
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      chunks_[chunk] = plain[chunk];
    }
    if (norm.centered) {
      const float mean =
          sum(warp_sums[0], [](float value) { return value; }) / static_cast<float>(columns_);
#pragma unroll
      for (int chunk = 0; chunk < Chunks; ++chunk) {
        change(chunk, [mean](float value, int) { return value - mean; });
      }
    }
    const float squares = sum(warp_sums[1], [](float value) { return value * value; });
    const float factor = inverse_root_mean(squares, columns_, norm.epsilon);
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      const Affine affine = chunk == 0 ? first : load_affine(norm, chunk);
      change(chunk, [&](float value, int index) {
        return fmaf(value * factor, affine.weights.values[index], affine.bias.values[index]);
      });
    }
  }

  __device__ const Chunk& operator[](int chunk) const { return chunks_[chunk]; }

  __device__ float largest() const {
    float largest = 0;
#pragma unroll
    for (const Chunk& chunk : chunks_) {
#pragma unroll
      for (const float value : chunk.values) {
        largest = larger(largest, fabsf(value));
      }
    }
    return largest;
  }

 private:
  struct Affine {
    Chunk weights;
    Chunk bias;
  };

  // A chunk past the end reads the first, since a branch would make the loads wait for each other.
  __device__ Affine load_affine(const Norm& norm, int chunk) const {
    const int column = chunk_column(chunk) < columns_ ? chunk_column(chunk) : 0;
    return {Chunk(norm.weight + column),
            norm.bias == nullptr ? Chunk(uint4{}) : Chunk(norm.bias + column)};
  }

  template <typename Change>
  __device__ void change(int chunk, Change changed) {
#pragma unroll
    for (int index = 0; index < kChunkColumns; ++index) {
      chunks_[chunk].values[index] = changed(chunks_[chunk].values[index], index);
    }
    chunks_[chunk].trim(columns_ - chunk_column(chunk));
  }

  // Over the whole row.
  template <typename Term>
  __device__ float sum(float (&warp_sums)[kWarpSize], Term term) const {
    float total = 0;
#pragma unroll
    for (const Chunk& chunk : chunks_) {
#pragma unroll
      for (const float value : chunk.values) {
        total += term(value);
      }
    }
    return across_block(total, warp_sums, [](float first, float second) { return first + second; });
  }

  int columns_;
  Chunk chunks_[Chunks];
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

// Two lanes hold sixteen columns, and exchange half of their codes for the order of operands.cuh.
template <Precision Kind>
__device__ uint2 round_chunk(const Chunk& chunk, float inverse) {
  const auto four = [&](const float* values) {
    return round_four<Kind>(
        {values[0] * inverse, values[1] * inverse, values[2] * inverse, values[3] * inverse});
  };
  const uint2 own = {four(chunk.values), four(chunk.values + 4)};
  const bool is_first = lane_index() % 2 == 0;
  const uint32_t other = __shfl_xor_sync(kAllLanes, is_first ? own.y : own.x, 1);
  const uint32_t low = is_first ? own.x : other;
  const uint32_t high = is_first ? other : own.y;
  return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
}

template <Precision Kind, typename Share>
__global__ __launch_bounds__(kMostThreads, Share::kLeastBlocks) void round_kernel(
    const Tensor input, const Norm norm, const InputRounding rounding, const RoundedInput rounded) {
  __shared__ float warp_largest[kWarpSize];
  release_next_kernel();
  const Share share(input, norm);

  float scale = rounding.scale;
  if (scale == 0) {
    const float largest = across_block(share.largest(), warp_largest, larger);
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
  std::byte* row = rounded.codes + static_cast<size_t>(blockIdx.x) * rounded.stride;
#pragma unroll
  for (int chunk = 0; chunk < Share::kChunks; ++chunk) {
    const uint2 codes = round_chunk<Kind>(share[chunk], inverse);
    if (chunk_column(chunk) < rounded.stride) {
      *reinterpret_cast<uint2*>(row + chunk_column(chunk)) = codes;
    }
  }
}

template <typename Share>
auto round_kernel_for(Precision precision) {
  return precision == Precision::int8 ? round_kernel<Precision::int8, Share>
                                      : round_kernel<Precision::fp8, Share>;
}

template <int Chunks>
void launch_rounding(const Context& context, const Linear& op, const RoundedInput& rounded) {
  const InputRounding& rounding = op.weight->input_rounding();
  launch(context,
         op.norm.weight == nullptr ? round_kernel_for<PlainShare<Chunks>>(rounding.precision)
                                   : round_kernel_for<NormalizedShare<Chunks>>(rounding.precision),
         {.grid = op.input.rows,
          .block = round_up(divide_up(rounded.stride, Chunks * kChunkColumns), kWarpSize)},
         op.input, op.norm, rounding, rounded);
}

}  // namespace

RoundedInput round_input(const Context& context, const Linear& op) {
  const size_t rows = op.input.rows;
  RoundedInput rounded = {.stride = round_up(op.input.columns, RoundedInput::kColumnMultiple)};
  const size_t offset = tiled_scratch_bytes(context);
  rounded.codes = context.take_scratch(offset + rows * (rounded.stride + sizeof(float))) + offset;
  rounded.scales = reinterpret_cast<float*>(rounded.codes + rows * rounded.stride);
  // A short row is bound by latency, and a long one by how many fit on a multiprocessor.
  if (rounded.stride <= 2048) {
    launch_rounding<1>(context, op, rounded);
  } else if (rounded.stride <= 8192) {
    launch_rounding<4>(context, op, rounded);
  } else {
    launch_rounding<kMostChunks>(context, op, rounded);
  }
  return rounded;
}

}  // namespace eight_bit

void multiply_rounded(const Context& context, const Linear& op) {
  Product product(op);
  product.weight.unit = 1;
  if (context.hopper && op.weight->input_rounding().precision == Precision::fp8) {
    eight_bit::unpack_if_worthwhile(context, product);
    eight_bit::multiply_on_hopper(context, product, eight_bit::round_input(context, op));
  } else {
    eight_bit::multiply_portably(context, product, eight_bit::round_input(context, op));
  }
}

}  // namespace sloop::cuda
