#pragma once

// One value head as every delta kernel sees it: its state, its inputs and its gates.
// Heads smaller than kHeadSize are padded with zeros, so one set of kernels serves all sizes.

#include "backends/cuda/delta/tile.cuh"
#include "ops/delta_rule.h"

namespace sloop::cuda::delta {

inline constexpr int kHeadSize = kMaxDeltaHeadSize;
inline constexpr int kHeadTiles = kHeadSize / kTileSize;
inline constexpr int kWindowTokens = kMaxConvolutionWidth - 1;
static_assert(kMaxConvolutionWidth == 4, "a channel's taps are one float4");

// The parts of a head that pass the convolution.
inline constexpr int kQueryPart = 0;
inline constexpr int kKeyPart = 1;
inline constexpr int kValuePart = 2;
inline constexpr int kParts = 3;

// The rows of S for 16 values. They evolve apart from all other rows, in one warp's registers.
struct Strip {
  FloatTile tiles[kHeadTiles];
};

struct HeadState {
  // [strip][half of a tile][lane]: S in the order of the registers.
  float4 matrix[kHeadTiles][2 * kHeadTiles][kWarpSize];
  // The convolution's last inputs, the oldest first. Value heads that share a query and a key each
  // keep a copy of them, so that no block reads what another one writes.
  Bf16 window[kWindowTokens][kParts][kHeadSize];

  __device__ Strip load(int index) const {
    Strip strip;
#pragma unroll
    for (int half = 0; half < 2 * kHeadTiles; ++half) {
      const float4 values = matrix[index][half][lane_index()];
      strip.tiles[half / 2].pairs[half % 2 * 2] = {values.x, values.y};
      strip.tiles[half / 2].pairs[half % 2 * 2 + 1] = {values.z, values.w};
    }
    return strip;
  }

  __device__ void store(int index, const Strip& strip) {
#pragma unroll
    for (int half = 0; half < 2 * kHeadTiles; ++half) {
      const float2* pairs = &strip.tiles[half / 2].pairs[half % 2 * 2];
      matrix[index][half][lane_index()] = {pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y};
    }
  }
};

__device__ __forceinline__ HeadState& head_state(const DeltaRule& op, const Segment& segment,
                                                 int head) {
  return static_cast<HeadState*>(op.states)[segment.sequence * op.geometry.value_heads + head];
}

__device__ __forceinline__ int heads_per_key(const DeltaGeometry& geometry) {
  return geometry.value_heads / geometry.key_heads;
}

struct Columns {
  int first;
  int count;
};

// Where a part of a value head lies in the input.
__device__ __forceinline__ Columns part_columns(const DeltaGeometry& geometry, int head, int part) {
  if (part == kValuePart) {
    return {2 * geometry.key_width() + head * geometry.value_size, geometry.value_size};
  }
  return {part * geometry.key_width() + head / heads_per_key(geometry) * geometry.key_size,
          geometry.key_size};
}

// The taps of successive channels, the oldest first. Channels from `count` on get zeros, and so do
// the leading taps of a narrow convolution.
template <int Channels>
__device__ __forceinline__ void load_taps(float4 (&taps)[Channels], const DeltaRule& op, int column,
                                          int count) {
  const int width = op.geometry.convolution_width;
  if (width == kMaxConvolutionWidth && count >= Channels) {
#pragma unroll
    for (int index = 0; index < Channels; ++index) {
      taps[index] = reinterpret_cast<const float4*>(op.convolution)[column + index];
    }
    return;
  }
#pragma unroll
  for (int index = 0; index < Channels; ++index) {
    const auto tap = [&](int age) {
      return index < count && age < width ? op.convolution[(column + index + 1) * width - 1 - age]
                                          : 0;
    };
    taps[index] = {tap(3), tap(2), tap(1), tap(0)};
  }
}

__device__ __forceinline__ float convolve(const float4& taps, const float4& inputs) {
  return silu(
      fmaf(taps.w, inputs.w, fmaf(taps.z, inputs.z, fmaf(taps.y, inputs.y, taps.x * inputs.x))));
}

__device__ __forceinline__ float4 shift_in(const float4& inputs, float newest) {
  return {inputs.y, inputs.z, inputs.w, newest};
}

// The factor that gives a query or a key unit length.
__device__ __forceinline__ float unit_scale(float squares) {
  return rsqrtf(squares + 1e-6F);
}

// The output norm's factor for S q, where q has unit length and still lacks its 1 / sqrt(key_size).
__device__ __forceinline__ float output_scale(const DeltaRule& op, float squares) {
  return rsqrtf(fmaf(squares, __fdividef(1, static_cast<float>(op.geometry.value_size)),
                     op.output_norm.epsilon * static_cast<float>(op.geometry.key_size)));
}

__device__ __forceinline__ float output_weight(const DeltaRule& op, int index) {
  return index < op.geometry.value_size ? op.output_norm.weight[index] : 0;
}

struct Gates {
  float log2_decay = 0;
  float strength = 0;  // sigmoid(b)
};

class GateReader {
 public:
  __device__ GateReader(const DeltaRule& op, int head)
      : b_column_(op.geometry.channels() + op.geometry.output_width() + head),
        a_column_(b_column_ + op.geometry.value_heads),
        log2_rate_(op.decay_rates[head] * 1.44269504F),
        bias_(op.decay_biases[head]) {}

  __device__ Gates read(const Bf16* input_row) const {
    const float b = __bfloat162float(input_row[b_column_]);
    const float a = __bfloat162float(input_row[a_column_]) + bias_;
    const float softplus = fmaxf(a, 0) + log1pf(__expf(-fabsf(a)));
    return {log2_rate_ * softplus, sigmoid(b)};
  }

 private:
  int b_column_;
  int a_column_;
  float log2_rate_;
  float bias_;
};

}  // namespace sloop::cuda::delta
