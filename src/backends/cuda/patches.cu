#include "backends/cuda/instructions.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/patches.h"

namespace sloop::cuda {
namespace {

constexpr int kPatchThreads = 256;

// A block for each patch, and a thread for each of its pixels.
__global__ void __launch_bounds__(kPatchThreads) cut_patches_kernel(const CutPatches op) {
  const int row = static_cast<int>(blockIdx.x);
  begin_kernel();
  for (int pixel = static_cast<int>(threadIdx.x); 3 * pixel < op.output.columns;
       pixel += kPatchThreads) {
    // All three are read before any is written, so that they can share their neighbours' places.
    const float red = op.value(row, pixel, 0);
    const float green = op.value(row, pixel, 1);
    const float blue = op.value(row, pixel, 2);
    Bf16* const values = op.output.row<Bf16>(row) + 3 * pixel;
    values[0] = __float2bfloat16(red);
    values[1] = __float2bfloat16(green);
    values[2] = __float2bfloat16(blue);
  }
}

}  // namespace

void cut_patches(const Context& context, const CutPatches& op) {
  launch(context, cut_patches_kernel, {.grid = dim3(op.output.rows), .block = kPatchThreads}, op);
}

}  // namespace sloop::cuda
