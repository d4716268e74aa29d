#pragma once

// The experts of a batch, as grouped products. The visits are sorted by expert and cut into groups,
// and a "patch" is eight strips of an expert, one to a warp, by the rows of one group.
//
// The gate product releases the next kernel only after its own wait. So all that follow may read
// the sorted visits before theirs.

#include <algorithm>

#include "backends/cuda/experts/mixture.cuh"

namespace sloop::cuda::mixture {

inline constexpr int kGroupStrips = 8;

// An expert's members are cut into as few and as even groups as these allow.
struct GroupSize {
  int most;
  int multiple;
};

inline constexpr GroupSize kGeneratedGroups = {kNarrowRows, kNarrowRows};
inline constexpr GroupSize kPortableGroups = {64, 64};
// Past 160 rows, the sums leave a thread too few registers for the weights.
inline constexpr GroupSize kHopperGroups = {160, 32};

inline int most_groups(const ExpertsGeometry& geometry, int rows, GroupSize size) {
  const int visits = geometry.chosen * rows;
  const int routed = std::min(visits, geometry.experts + visits / size.most);
  return routed + geometry.shared_experts() * divide_up(rows, size.most);
}

// Chooses from the logits, and fills in the rest of the Scratch. The shared expert gets groups only
// if `group_shared`.
void sort_visits(const Context& context, const Mixture& mixture, GroupSize size, bool group_shared);

// Adds each row's results to its residual.
void add_results(const Context& context, const Mixture& mixture);

enum class Projection : uint8_t { gate_and_up, down };

void multiply_generated_groups(const Context& context, const Mixture& mixture, Projection which);
// These two leave out the shared expert.
void multiply_prompt_groups(const Context& context, const Mixture& mixture, Projection which);
void multiply_prompt_groups_hopper(const Context& context, const Mixture& mixture,
                                   Projection which);

__host__ __device__ inline const Stack& stack_of(const Mixture& mixture, Projection which,
                                                 Kind kind) {
  return which == Projection::down ? mixture.down[kind] : mixture.gate_and_up[kind];
}

// Releases the next kernel, as the rule above allows.
__device__ __forceinline__ void begin_grouped_kernel(Projection which) {
  if (which == Projection::gate_and_up) {
    wait_for_earlier_kernels();
  }
  release_next_kernel();
}

__device__ __forceinline__ Group load_group(const Scratch& scratch, int index) {
  return bit_cast<Group>(__ldcg(reinterpret_cast<const int4*>(scratch.groups + index)));
}

// One step of a pipeline: a block of columns, for a patch's inputs and its strips.
template <typename Tile, int Rows>
struct alignas(1024) GroupStage {
  std::byte inputs[Rows * kInputBlockBytes];  // Laid out by swizzled_offset().
  std::byte weights[kGroupStrips][Tile::kBlockBytes];
};

// One thread's part in collecting a group's input rows, of `Threads` consecutive threads.
template <int Rows, int Threads>
class RowGather {
 public:
  __device__ RowGather(const Scratch& scratch, Projection which, const Group& group, int columns)
      : input_(which == Projection::down ? scratch.mixed : scratch.input), columns_(columns) {
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      const int row = own_row() + copy * kRowsPerCopy;
      rows_[copy] = -1;
      if (row < group.rows) {
        rows_[copy] = which == Projection::down
                          ? group.first_place + row
                          : __ldcg(scratch.members + group.first_member + row);
      }
    }
  }

  // Columns past the end become zero. Rows past it keep what they held, which reaches only sums
  // that are dropped.
  __device__ void copy_block(int block, uint32_t destination) const {
    const int chunk = static_cast<int>(threadIdx.x) % kChunksPerBlock;
    const int column = block * kBlockColumns + chunk * kChunkColumns;
    const int bytes = column < columns_ ? sizeof(uint4) : 0;
    const Bf16* source = input_.row<Bf16>(0) + column;
    const auto stride = static_cast<uint32_t>(input_.stride);
    const uint32_t own = destination + swizzled_offset(own_row(), chunk);
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (rows_[copy] >= 0) {
        copy_async(own + copy * kRowsPerCopy * kInputBlockBytes,
                   source + uint64_t{stride} * static_cast<uint32_t>(rows_[copy]), bytes);
      }
    }
  }

 private:
  static constexpr int kRowsPerCopy = Threads / kChunksPerBlock;
  static constexpr int kCopies = divide_up(Rows, kRowsPerCopy);

  __device__ static int own_row() {
    return static_cast<int>(threadIdx.x) % Threads / kChunksPerBlock;
  }

  const Tensor& input_;
  int columns_;
  int rows_[kCopies];
};

// Finishes a warp's strip of a patch. `scale(lane_row)` multiplies the sums of a lane's row.
template <int Rows, typename Scale>
__device__ __forceinline__ void write_strip(const Scratch& scratch, Projection which,
                                            const StripSums<Rows>& sums, int strip, int first_place,
                                            int rows, Scale scale) {
  const int quad = strip * kQuadsPerStrip + lane_index() / 4;
  const auto for_each_row = [&](const Tensor& output, auto write) {
    // A lane has two of every eight rows. Counting from its first needs no register for each.
    const int rows_left = rows - sums.row(0);
    Bf16* row = output.row<Bf16>(first_place + sums.row(0));
#pragma unroll
    for (int lane_row = 0; lane_row < sums.kLaneRows; ++lane_row) {
      if (lane_row / 2 * 8 + lane_row % 2 < rows_left) {
        write(row, sums.quad(lane_row), scale(lane_row));
      }
      row += (lane_row % 2 == 0 ? 1 : 7) * output.stride;
    }
  };
  if (which == Projection::gate_and_up) {
    for_each_row(scratch.mixed, [&](Bf16* row, float4 values, float4 scales) {
      reinterpret_cast<uint32_t*>(row)[quad] = gated_pair(values, scales);
    });
  } else {
    for_each_row(scratch.results, [&](Bf16* row, float4 values, float4 scales) {
      reinterpret_cast<uint2*>(row)[quad] = {result_pair(half_of(values, 0), half_of(scales, 0)),
                                             result_pair(half_of(values, 1), half_of(scales, 1))};
    });
  }
}

}  // namespace sloop::cuda::mixture
