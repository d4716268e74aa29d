#pragma once

// The sampler's second kernel: one block picks a row's token.
//
// Every filter keeps the logits from some floor upwards. Top-k's floor comes from a radix select.
// Top-p's is never found: a token is drawn, and kept if those above it hold less than the share p.
// If they hold more, the floor lies above it, and the draw is repeated from there. Each token's
// noise is fixed, so this ends with the very token that sorting would give.
//
// Every thread calls every function here, and all get the same result. Sums have a fixed order.

#include "backends/cuda/sample/summarize.cuh"

namespace sloop::cuda::sampling {

inline constexpr int kChooseWarps = 16;
inline constexpr int kChooseThreads = kChooseWarps * kWarpSize;

// Gives lane w the value of warp w, and `neutral` to the lanes that are left.
template <typename Value>
__device__ __forceinline__ Value gather_warps(const Value& value, const Value& neutral) {
  __shared__ Value values[kChooseWarps];
  if (lane_index() == 0) {
    values[threadIdx.x / kWarpSize] = value;
  }
  __syncthreads();
  const Value result = lane_index() < kChooseWarps ? values[lane_index()] : neutral;
  __syncthreads();
  return result;
}

__device__ __forceinline__ Choice block_best(const Choice& choice) {
  return warp_best(gather_warps(warp_best(choice), Choice::none()));
}

__device__ __forceinline__ float block_sum(float value) {
  return warp_sum(gather_warps(warp_sum(value), 0.0F));
}

// The k-th largest of the values that `for_each(visit)` hands to `visit`, a byte of its key at a
// time. There must be at least k.
template <typename ForEach>
__device__ __forceinline__ float kth_largest(int k, ForEach for_each) {
  constexpr int kBins = 256;
  constexpr int kBinsPerLane = kBins / kWarpSize;
  __shared__ int histogram[kBins];  // The largest byte first.
  uint32_t prefix = 0;
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < kBins) {
      histogram[threadIdx.x] = 0;
    }
    __syncthreads();
    for_each([&](float value) {
      const uint32_t key = to_key(value) >> shift;
      if (key / kBins == prefix) {
        atomicAdd(&histogram[kBins - 1 - key % kBins], 1);
      }
    });
    __syncthreads();

    // Each warp finds the bins that lie wholly before the k-th value.
    int running[kBinsPerLane];
    int lane_total = 0;
#pragma unroll
    for (int index = 0; index < kBinsPerLane; ++index) {
      lane_total += histogram[lane_index() * kBinsPerLane + index];
      running[index] = lane_total;
    }
    int through_lane = lane_total;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int earlier = __shfl_up_sync(kAllLanes, through_lane, distance);
      through_lane += lane_index() >= distance ? earlier : 0;
    }
    int bins_before = 0;
    int values_before = 0;
#pragma unroll
    for (const int within_lane : running) {
      if (const int through_bin = through_lane - lane_total + within_lane; through_bin < k) {
        ++bins_before;
        values_before = through_bin;
      }
    }
    prefix = prefix * kBins + kBins - 1 - __reduce_add_sync(kAllLanes, bins_before);
    k -= __reduce_max_sync(kAllLanes, values_before);
    __syncthreads();
  }
  return from_key(prefix);
}

// A row after the first kernel.
struct SummarizedRow {
  const float* logits;
  const GroupSummary* groups;
  int vocabulary;

  template <typename Visit>
  __device__ void for_each_group(Visit visit) const {
    for (int group = static_cast<int>(threadIdx.x); group < group_count(vocabulary);
         group += kChooseThreads) {
      visit(groups[group]);
    }
  }

  // Calls `visit(logit, token)` for each logit from `floor` up, and reads no group that has none.
  template <typename Visit>
  __device__ void for_each_from(float floor, Visit visit) const {
    // Neighbouring groups go to different warps, since likely tokens tend to have low numbers.
    for (int first = warp_index(); first < group_count(vocabulary); first += kChooseThreads) {
      const int own = first + lane_index() * kChooseWarps;
      uint32_t wanted = __ballot_sync(
          kAllLanes, own < group_count(vocabulary) && groups[own].best.score >= floor);
      for (; wanted != 0; wanted &= wanted - 1) {
        const int group = first + (__ffs(static_cast<int>(wanted)) - 1) * kChooseWarps;
        const GroupLogits group_logits(logits, vocabulary, group);
#pragma unroll
        for (int index = 0; index < kTokensPerLane; ++index) {
          if (group_logits.values[index] >= floor) {
            visit(group_logits.values[index], token_of(group, index));
          }
        }
      }
    }
  }
};

__device__ __forceinline__ float top_k_floor(const SummarizedRow& row, int k) {
  // The k best groups have a logit each that is at least this large.
  float bound = -INFINITY;
  if (k <= group_count(row.vocabulary)) {
    bound = kth_largest(k, [&](auto visit) {
      row.for_each_group([&](const GroupSummary& group) { visit(group.best.score); });
    });
  }
  return kth_largest(
      k, [&](auto visit) { row.for_each_from(bound, [&](float logit, int) { visit(logit); }); });
}

__device__ __forceinline__ float mass_from(const SummarizedRow& row,
                                           const Distribution& distribution, float floor) {
  float mass = 0;
  row.for_each_from(floor, [&](float logit, int) { mass += distribution.mass(logit); });
  return block_sum(mass);
}

__device__ __forceinline__ int draw_from(const SummarizedRow& row, const Distribution& distribution,
                                         float floor) {
  Choice drawn = Choice::none();
  row.for_each_from(floor, [&](float logit, int token) {
    drawn.consider(distribution.with_noise(logit, token));
  });
  return block_best(drawn).token;
}

// `best` is the row's largest logit, and finite.
__device__ __forceinline__ int draw(const SummarizedRow& row, const SampleRow& request,
                                    float best) {
  const SamplingSettings& settings = request.settings;
  const Distribution distribution(request, best);
  const bool uses_top_p = settings.top_p < 1;
  float floor = -INFINITY;
  if (settings.min_p > 0) {
    floor = fminf(best + settings.temperature * logf(settings.min_p), best);
  }

  constexpr int kNoToken = -1;
  int token = kNoToken;
  float total_mass = 0;
  if (draws_early(settings, row.vocabulary)) {
    Choice drawn = Choice::none();
    row.for_each_group([&](const GroupSummary& group) {
      drawn.consider({distribution.score(group.best.score) + group.drawn.score, group.drawn.token});
      total_mass += distribution.mass(group.best.score) * group.mass;
    });
    total_mass = block_sum(total_mass);
    token = block_best(drawn).token;
  } else {
    const float kth = top_k_floor(row, settings.top_k);
    total_mass = uses_top_p ? mass_from(row, distribution, kth) : 0;
    floor = fmaxf(floor, kth);
  }

  // The floor rises with each round, and never past the best logit.
  while (true) {
    if (token == kNoToken || row.logits[token] < floor) {
      token = draw_from(row, distribution, floor);
    }
    if (!uses_top_p || row.logits[token] == best) {
      return token;
    }
    floor = nextafterf(row.logits[token], INFINITY);
    if (mass_from(row, distribution, floor) < settings.top_p * total_mass) {
      return token;
    }
  }
}

// Grid: [rows]. The bounds leave half of a multiprocessor's registers to its neighbours.
__global__ void __launch_bounds__(kChooseThreads, 2)
    choose_kernel(const Sample op, const GroupSummary* summaries) {
  begin_kernel();
  const int index = static_cast<int>(blockIdx.x);
  const int vocabulary = op.logits.columns;
  const SampleRow request = op.rows[index];
  const SummarizedRow row = {.logits = op.logits.row<const float>(index),
                             .groups = summaries + index * group_count(vocabulary),
                             .vocabulary = vocabulary};

  Choice best = Choice::none();
  row.for_each_group([&](const GroupSummary& group) { best.consider(group.best); });
  best = block_best(best);
  // Noise cannot reorder infinities.
  const bool settled = is_greedy(request.settings) || isinf(best.score);
  const int token = settled ? best.token : draw(row, request, best.score);
  if (threadIdx.x == 0) {
    op.tokens[index] = token;
    if (!op.has_drafts()) {
      op.settle(index);
    }
  }
}

}  // namespace sloop::cuda::sampling
