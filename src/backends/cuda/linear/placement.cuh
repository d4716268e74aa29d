#pragma once

// How a product of generated rows spreads over the card.
//
// The next kernel's blocks start wherever there is room, and two busy ones on one multiprocessor
// would take twice as long. A layer alternates between tall matrices and short ones. So a tall
// product asks for more than half of the shared memory and a short one for the rest: each then runs
// one block to a multiprocessor, while its successor waits beside it with its weights fetched.

#include <algorithm>

#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda {

// The strips of one thread block: as even a share as there can be.
struct Share {
  __device__ explicit Share(const PackedMatrix& matrix)
      : first_strip(static_cast<int>(blockIdx.x * matrix.strips / gridDim.x)),
        strips(static_cast<int>((blockIdx.x + 1) * matrix.strips / gridDim.x) - first_strip) {}

  int first_strip;
  int strips;
};

struct Placement {
  // A count of blocks for each multiprocessor gives them its whole shared memory instead.
  Placement(const Context& context, const PackedMatrix& matrix, int blocks_per_multiprocessor = 0)
      : tall(matrix.strips > 2 * context.multiprocessors) {
    constexpr int kReservedBytes = 1024;  // By the driver, for each block.
    const int most_blocks = std::max(blocks_per_multiprocessor, 1) * context.multiprocessors;
    strips_per_block = divide_up(matrix.strips, most_blocks);
    blocks =
        matrix.strips > 2 * most_blocks ? most_blocks : divide_up(matrix.strips, strips_per_block);
    const int sixteenths =
        blocks_per_multiprocessor > 0 ? 16 / blocks_per_multiprocessor : (tall ? 9 : 7);
    shared_bytes = context.shared_bytes_per_multiprocessor / 16 * sixteenths - kReservedBytes;
  }

  bool tall;
  int strips_per_block;  // At most.
  int blocks;
  int shared_bytes;
};

}  // namespace sloop::cuda
