// The ops that pick rows: from the embedding table, and from a batch's activations.

#include "backends/cuda/launch.cuh"
#include "backends/cuda/linear/layout.cuh"
#include "backends/cuda/linear/linear.h"

namespace sloop::cuda {
namespace {

constexpr int kThreads = 256;

// Four threads for each block of a row play the four lanes that hold it in a product.
template <typename Tile>
__global__ void embed_kernel(Batch batch, PackedMatrix table, Tensor output) {
  begin_kernel();
  const int token = batch.rows[blockIdx.x].token;
  const int thread = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  const int block = thread / 4;
  if (block >= table.blocks) {
    return;
  }
  const int quad = token % kStripRows / 4;
  const int place = token % 4;
  Tile tile;
  tile.load(table.block<Tile>(token / kStripRows, block) + place / 2 * Tile::kTileBytes,
            4 * quad + thread % 4);

  Bf16* row = output.row<Bf16>(blockIdx.x);
#pragma unroll
  for (int step = 0; step < kStepsPerBlock; ++step) {
    uint32_t pairs[4];
    tile.decode(step, pairs);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int column = block * kBlockColumns + 16 * step + 8 * side + 2 * (thread % 4);
      if (column < output.columns) {
        const float2 values = unpack_pair(place % 2 == 0 ? pairs[2 * side] : pairs[2 * side + 1]);
        *reinterpret_cast<uint32_t*>(row + column) =
            pack_pair(values.x * Tile::kUnit, values.y * Tile::kUnit);
      }
    }
  }
}

__global__ void select_kernel(SelectOutputs op) {
  const int source_row = op.batch.output_rows[blockIdx.x];
  begin_kernel();
  const int column = 8 * static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  if (column < op.input.columns) {
    *reinterpret_cast<uint4*>(op.output.row<Bf16>(blockIdx.x) + column) =
        *reinterpret_cast<const uint4*>(op.input.row<Bf16>(source_row) + column);
  }
}

}  // namespace

void embed(const Context& context, const Embed& op) {
  const PackedMatrix table = CudaMatrix::packed(*op.table);
  visit_format(op.table->format(), [&](auto tile) {
    launch(context, embed_kernel<decltype(tile)>,
           {.grid = dim3(op.batch.shape.rows, divide_up(4 * table.blocks, kThreads)),
            .block = kThreads},
           op.batch, table, op.output);
  });
}

void select_outputs(const Context& context, const SelectOutputs& op) {
  if (op.batch.shape.outputs > 0) {
    launch(context, select_kernel,
           {.grid = dim3(op.batch.shape.outputs, divide_up(op.input.columns, 8 * kThreads)),
            .block = kThreads},
           op);
  }
}

}  // namespace sloop::cuda
