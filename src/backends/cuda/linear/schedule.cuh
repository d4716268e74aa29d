#pragma once

// How the tiled kernel for Hopper deals out a product, and how blocks add the parts of a patch.

#include <climits>
#include <utility>

#include "backends/cuda/linear/tiling.cuh"

namespace sloop::cuda {

struct Schedule {
  int strips = kPatchStrips;  // Of a patch. Half of that suits a small product.
  // More than one changes the order of summation, and needs every block to be resident at once.
  int column_parts = 1;
  // The weights are read within one round of patches, and so need not stay in L2.
  bool streams = false;
  int stages = 0;              // Of the pipeline.
  uint2* part_sums = nullptr;  // BF16 quads, [block, strip, lane row, lane].
  uint32_t* counters = nullptr;
};

// A patch, and blocks [first, end) of its columns.
struct Task {
  Patch patch;
  int first;
  int end;
};

template <int Rows>
class Tasks {
 public:
  __host__ __device__ Tasks(const Product& product, const Schedule& schedule)
      : patches_(product, schedule.strips),
        parts_(schedule.column_parts),
        blocks_(product.weight.blocks) {}

  __host__ __device__ int count() const { return patches_.count() * parts_; }

  __device__ Task operator[](int index) const {
    const int part = index % parts_;
    return {patches_[index / parts_], blocks_ * part / parts_, blocks_ * (part + 1) / parts_};
  }

 private:
  Patches<Rows> patches_;
  int parts_;
  int blocks_;
};

// Returns once `count` warps have come to `counter`, with their earlier writes visible. The last to
// leave clears it.
__device__ __forceinline__ void meet_warps(uint32_t* counter, uint32_t count) {
  __syncwarp();
  if (lane_index() == 0) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
    uint32_t arrived = 0;
    while (arrived < count) {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(counter) : "memory");
    }
    atomicInc(counter, 2 * count - 1);
  }
  __syncwarp();
}

// Adds this block's share of a strip's rows over all parts. `sums` is this lane's in the first.
template <int Rows, int Parts>
__device__ __forceinline__ void add_parts(const QuadWriter& writer, const uint2* sums,
                                          uint32_t* counter, int first_row) {
  constexpr int kLaneRows = StripSums<Rows>::kLaneRows;
  constexpr int kShare = round_up(divide_up(kLaneRows, Parts), 2);
  const int first = static_cast<int>(blockIdx.x % Parts) * kShare;
  const int own_row = first_row + first / 2 * 8;
  uint2 residuals[kShare];
  uint2 parts[kShare][Parts];
#pragma unroll
  for (int index = 0; index < kShare; ++index) {
    residuals[index] = writer.load_residual(own_row + StripSums<Rows>::row(index));
  }
  meet_warps(counter, Parts);
#pragma unroll
  for (int index = 0; index < kShare * Parts; ++index) {
    const int place = index % Parts * kPatchStrips * kLaneRows + first + index / Parts;
    parts[index / Parts][index % Parts] = __ldcg(sums + place * kWarpSize);
  }
#pragma unroll
  for (int index = 0; index < kShare; ++index) {
    float4 total = {};
#pragma unroll
    for (const uint2 part : parts[index]) {
      const float2 low = unpack_pair(part.x);
      const float2 high = unpack_pair(part.y);
      total = add_quads(total, {low.x, low.y, high.x, high.y});
    }
    // A share may reach past the patch.
    const int row = first + index < kLaneRows ? own_row + StripSums<Rows>::row(index) : INT_MAX;
    writer.write(row, total, residuals[index]);
  }
}

// Only sums are split, since they are the products with few outputs and many columns.
template <int Rows, int... Parts>
__device__ __forceinline__ void write_part(const Product& product, const Schedule& schedule,
                                           const StripSums<Rows>& sums, Patch patch, int warp,
                                           std::integer_sequence<int, Parts...> /*counts*/) {
  constexpr int kStripQuads = StripSums<Rows>::kLaneRows * kWarpSize;
  const int block = static_cast<int>(blockIdx.x);
  uint2* const own =
      schedule.part_sums + (block * kPatchStrips + warp) * kStripQuads + lane_index();
#pragma unroll
  for (int lane_row = 0; lane_row < sums.kLaneRows; ++lane_row) {
    const float4 quad = sums.quad(lane_row);
    __stcg(own + lane_row * kWarpSize, {pack_pair(quad.x, quad.y), pack_pair(quad.z, quad.w)});
  }
  const QuadWriter writer(product, (patch.first_strip + warp) * kQuadsPerStrip + lane_index() / 4,
                          Ending::add);
  const auto add_if = [&]<int Count>(std::integral_constant<int, Count>) {
    if (schedule.column_parts == Count) {
      const int part = block % Count;
      add_parts<Rows, Count>(writer, own - part * kPatchStrips * kStripQuads,
                             schedule.counters + (block - part) * kPatchStrips + warp,
                             patch.first_row);
    }
  };
  (add_if(std::integral_constant<int, Parts>()), ...);
}

}  // namespace sloop::cuda
