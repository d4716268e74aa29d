#pragma once

// How a warp of the kernels for few rows keeps its slice of the input in shared memory.
//
// A `Config` has kRows, kInputBlockBytes, and for a streamed input kStages, of the weights' ring,
// and kInputStages.

#include "backends/cuda/linear/slices.cuh"

namespace sloop::cuda {

// A warp's slice of each row, times the norm's weights. Each lane weighs the chunks that it copied.
template <typename Config>
class ResidentInputs {
 public:
  // Waits for the input, and starts its copies.
  __device__ ResidentInputs(const Product& product, int slice, int slice_blocks, std::byte* memory)
      : memory_(memory) {
    if (product.norm.weight != nullptr) {
      load_weights(product, slice, 0);
    }
    if (product.input.columns % kBlockColumns == 0) {
      copy_whole_blocks(product.input, slice, slice_blocks);
    } else {
      copy_any(product.input, slice, slice_blocks);
    }
    commit_copies();
  }

  // Once the copies have ended.
  __device__ void finish(const Product& product, int slice, int slice_blocks,
                         float (*slice_squares)[kSlices]) {
    if (product.norm.weight == nullptr) {
      return;
    }

    float squares[Config::kRows] = {};
    for (int first = 0; first < slice_blocks; first += kLoads * kBlocksPerLoad) {
      if (first > 0) {
        load_weights(product, slice, first);
      }
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const int block = first + load * kBlocksPerLoad;
        if (block + lane_block() < slice_blocks) {
#pragma unroll
          for (int row = 0; row < Config::kRows; ++row) {
            uint4& chunk = *chunk_at(block, row);
            squares[row] = add_squares(squares[row], chunk);
            chunk = weights_[load].apply(chunk);
          }
        }
      }
    }
#pragma unroll
    for (int row = 0; row < Config::kRows; ++row) {
      slice_squares[row][slice] = warp_sum(squares[row]);
    }
  }

  __device__ void fetch() {}

  // The shared address of the slice's block.
  __device__ uint32_t take(int block) const {
    return shared_address(memory_) + block * Config::kInputBlockBytes;
  }

 private:
  static constexpr int kLoads = 3;  // Of norm weights in flight: the 27B's all precede the wait.

  __device__ static int lane_block() { return lane_index() / kChunksPerBlock; }

  __device__ uint4* chunk_at(int first_block, int row) const {
    const int block_offset = (first_block + lane_block()) * Config::kInputBlockBytes;
    return reinterpret_cast<uint4*>(memory_ + block_offset +
                                    swizzled_offset(row, lane_index() % kChunksPerBlock));
  }

  __device__ void load_weights(const Product& product, int slice, int first_block) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      weights_[load].load(product.norm, slice_column(slice, first_block + load * kBlocksPerLoad),
                          product.input.columns);
    }
  }

  // All that can be is worked out before the wait. Spare rows repeat the last.
  __device__ void copy_whole_blocks(const Tensor& input, int slice, int slice_blocks) const {
    const Bf16* source = input.row<Bf16>(0) + slice_column(slice, 0);
    uint32_t destinations[Config::kRows];
#pragma unroll
    for (int row = 0; row < Config::kRows; ++row) {
      destinations[row] = shared_address(chunk_at(0, row));
    }
    int left = slice_blocks - lane_block();
    asm volatile("" : "+l"(source), "+r"(destinations[0]), "+r"(left));
    wait_for_earlier_kernels();
#pragma unroll 1
    for (; left > 0; left -= kBlocksPerLoad, source += kBlocksPerLoad * kSlices * kBlockColumns) {
#pragma unroll
      for (int row = 0; row < Config::kRows; ++row) {
        const int offset = row == 0 ? 0 : min(row, input.rows - 1) * static_cast<int>(input.stride);
        copy_async(destinations[row], source + offset);
        destinations[row] += kBlocksPerLoad * Config::kInputBlockBytes;
      }
    }
  }

  __device__ void copy_any(const Tensor& input, int slice, int slice_blocks) const {
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int first = 0; first + lane_block() < slice_blocks; first += kBlocksPerLoad) {
      const int column = slice_column(slice, first);
      const int columns = min(max(input.columns - column, 0), kChunkColumns);
#pragma unroll
      for (int row = 0; row < Config::kRows; ++row) {
        const bool inside = row < input.rows && columns > 0;
        copy_async(shared_address(chunk_at(first, row)),
                   inside ? input.row<Bf16>(row) + column : input.data,
                   inside ? columns * static_cast<int>(sizeof(Bf16)) : 0);
      }
    }
  }

  std::byte* memory_;
  ChunkWeights weights_[kLoads];
};

// A warp's slice of each row, over and over, in step with its weights. It takes no norm, and only a
// width that the slices share evenly.
template <typename Config>
class StreamedInputs {
 public:
  // Waits for the input, and starts its copies.
  __device__ StreamedInputs(const Product& product, int slice, int slice_blocks, std::byte* memory)
      : ring_(shared_address(memory)), slice_blocks_(slice_blocks) {
    const Tensor& input = product.input;
    const int chunk = lane_index() % kChunksPerBlock;
    const int last_row = input.rows - 1;
    const int row = min(lane_row(), last_row);
    source_ = input.row<Bf16>(row) + slice * kBlockColumns + chunk * kChunkColumns;
    second_source_ = (min(lane_row() + kRowsPerCopy, last_row) - row) * input.stride;
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int stage = 0; stage < Config::kStages; ++stage) {
      fetch();
    }
    commit_copies();
  }

  // Joins the weights' next group of copies.
  __device__ void fetch() {
    const int chunk = lane_index() % kChunksPerBlock;
    const Bf16* source = source_ + fetched_block_ * (kSlices * kBlockColumns);
#pragma unroll
    for (int first = 0; first < Config::kRows; first += kRowsPerCopy) {
      copy_async(ring_ + fetched_offset_ + swizzled_offset(first + lane_row(), chunk),
                 source + (first > 0 ? second_source_ : 0));
    }
    fetched_block_ = fetched_block_ + 1 == slice_blocks_ ? 0 : fetched_block_ + 1;
    advance(fetched_offset_);
  }

  // The shared address of the oldest block.
  __device__ uint32_t take(int /*block*/) {
    const uint32_t address = ring_ + taken_offset_;
    advance(taken_offset_);
    return address;
  }

 private:
  static constexpr int kRowsPerCopy = kWarpSize / kChunksPerBlock;
  static_assert(Config::kRows == kRowsPerCopy || Config::kRows == 2 * kRowsPerCopy);

  __device__ static int lane_row() { return lane_index() / kChunksPerBlock; }

  __device__ static void advance(int& offset) {
    offset += Config::kInputBlockBytes;
    offset = offset == Config::kInputStages * Config::kInputBlockBytes ? 0 : offset;
  }

  uint32_t ring_;
  int slice_blocks_;
  const Bf16* source_;
  int second_source_;  // In elements from the first.
  int fetched_block_ = 0;
  int fetched_offset_ = 0;
  int taken_offset_ = 0;
};

}  // namespace sloop::cuda
