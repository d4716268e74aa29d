#pragma once

// Generated rows: the whole op in one kernel, token after token.
//
// A block is one value head of one segment, and keeps S in registers. It fetches all but the input
// while the input projection still runs.

#include "backends/cuda/delta/head.cuh"
#include "backends/cuda/launch.cuh"

namespace sloop::cuda::delta {

inline constexpr int kRecurrentThreads = kHeadTiles * kWarpSize;
static_assert(kRecurrentThreads == 2 * kHeadSize, "a thread for each query and key channel");

// One channel of the convolution. A channel of the padding yields zeros.
class Channel {
 public:
  __device__ Channel(const DeltaRule& op, int head, int part, int index)
      : part_(part), index_(index) {
    const Columns columns = part_columns(op.geometry, head, part);
    column_ = columns.first + min(index, columns.count - 1);
    load_taps(taps_, op, column_, columns.count - index);
  }

  __device__ void load_window(const HeadState& state) {
#pragma unroll
    for (const auto& token : state.window) {
      inputs_ = shift_in(inputs_, __bfloat162float(token[part_][index_]));
    }
  }

  __device__ void store_window(HeadState& state) const {
    state.window[0][part_][index_] = __float2bfloat16(inputs_.y);
    state.window[1][part_][index_] = __float2bfloat16(inputs_.z);
    state.window[2][part_][index_] = __float2bfloat16(inputs_.w);
  }

  __device__ void read(const Bf16* input_row) {
    inputs_ = shift_in(inputs_, __bfloat162float(input_row[column_]));
  }

  __device__ float output() const { return convolve(taps_[0], inputs_); }

 private:
  int part_;
  int index_;
  int column_;
  float4 taps_[1];
  float4 inputs_ = {};
};

// Four neighbouring lanes share two rows of S. Even lanes answer for the upper, odd for the lower.
__device__ __forceinline__ int own_row() {
  return pair_row(lane_index() % 2);
}

__device__ __forceinline__ float2 pair_of(const float (&vector)[kHeadSize], int tile, int pair) {
  return *reinterpret_cast<const float2*>(&vector[tile * kTileSize + pair_column(pair)]);
}

struct Projection {
  float product;  // Of the lane's own row of S with the vector.
  float scale;    // The vector's unit_scale().
};

__device__ __forceinline__ Projection project(const Strip& strip,
                                              const float (&vector)[kHeadSize]) {
  float sums[4] = {};
  float squares[2] = {};
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const float2 entries = strip.tiles[tile].pairs[pair];
      const float2 factors = pair_of(vector, tile, pair);
      sums[pair] = fmaf(entries.x, factors.x, fmaf(entries.y, factors.y, sums[pair]));
      if (pair % 2 == 0) {
        float& square = squares[pair / 2];
        square = fmaf(factors.x, factors.x, fmaf(factors.y, factors.y, square));
      }
    }
  }
  const float upper = warp_sum<4>(sums[0] + sums[2]);
  const float lower = warp_sum<4>(sums[1] + sums[3]);
  return {lane_index() % 2 == 0 ? upper : lower, unit_scale(warp_sum<4>(squares[0] + squares[1]))};
}

// S = decay * S + update * key^T, where each lane gives the update of its own row.
__device__ __forceinline__ void write_key(Strip& strip, float decay, float update,
                                          const float (&key)[kHeadSize]) {
  const float updates[2] = {__shfl_sync(kAllLanes, update, 0, 2),
                            __shfl_sync(kAllLanes, update, 1, 2)};
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      float2& entries = strip.tiles[tile].pairs[pair];
      const float2 factors = pair_of(key, tile, pair);
      entries = {fmaf(updates[pair % 2], factors.x, decay * entries.x),
                 fmaf(updates[pair % 2], factors.y, decay * entries.y)};
    }
  }
}

// Grid: [value heads, segments].
__global__ void __launch_bounds__(kRecurrentThreads, 2) recurrent_kernel(const DeltaRule op) {
  __shared__ __align__(16) float query_and_key[2][kHeadSize];
  __shared__ __align__(16) float strip_squares[kHeadTiles];
  release_next_kernel();

  const int head = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = warp_index();
  const int value_index = warp * kTileSize + own_row();
  const bool writes_output = lane_index() % 4 < 2 && value_index < op.geometry.value_size;
  const int output_column = head * op.geometry.value_size + (writes_output ? value_index : 0);

  const Segment segment = op.batch.segments[blockIdx.y];
  HeadState& state = head_state(op, segment, head);
  Channel query_or_key(op, head, thread / kHeadSize, thread % kHeadSize);
  Channel value(op, head, kValuePart, value_index);
  const GateReader gate_reader(op, head);
  const float norm_weight = output_weight(op, value_index);
  Strip strip = {};
  if (segment.cached_tokens > 0) {
    query_or_key.load_window(state);
    value.load_window(state);
    strip = state.load(warp);
  }
  const int last_row = segment.first_row + segment.row_count - 1;
  const Bf16* input = op.input.row<const Bf16>(segment.first_row);
  wait_for_earlier_kernels();

#pragma unroll 1
  for (int row = segment.first_row; row <= last_row; ++row, input += op.input.stride) {
    query_or_key.read(input);
    value.read(input);
    const float z = __bfloat162float(input[op.geometry.channels() + output_column]);
    const Gates gates = gate_reader.read(input);
    query_and_key[thread / kHeadSize][thread % kHeadSize] = query_or_key.output();
    const float decay = exp2f(gates.log2_decay);
    const float target = value.output();
    __syncthreads();

    const Projection recalled = project(strip, query_and_key[kKeyPart]);
    const float error = target - decay * recalled.scale * recalled.product;
    __syncwarp();  // Makes the compiler read the key again; keeping it would spill registers.
    write_key(strip, decay, gates.strength * recalled.scale * error, query_and_key[kKeyPart]);
    if (row == last_row) {
      // The kernel ends when these stores do, so they go before the output.
      state.store(warp, strip);
      query_or_key.store_window(state);
      if (lane_index() % 4 < 2) {
        value.store_window(state);
      }
    }

    const Projection answer = project(strip, query_and_key[kQueryPart]);
    const float output = answer.scale * answer.product;
    const float squares = warp_sum(writes_output ? output * output : 0);
    if (lane_index() == 0) {
      strip_squares[warp] = squares;
    }
    const float gated = output * norm_weight * silu(z);
    __syncthreads();

    float head_squares = 0;
#pragma unroll
    for (const float part : strip_squares) {
      head_squares += part;
    }
    if (writes_output) {
      op.output.row<Bf16>(row)[output_column] =
          __float2bfloat16(gated * output_scale(op, head_squares));
    }
  }
}

}  // namespace sloop::cuda::delta
