#include "backends/cuda/sample/sample.h"

#include "backends/cuda/sample/choose.cuh"
#include "backends/cuda/sample/summarize.cuh"

namespace sloop::cuda {
namespace {

constexpr int kSettleThreads = 128;

// A thread for each row. That of a sequence's first row takes all of them.
__global__ void settle_kernel(const Sample op) {
  begin_kernel();
  int row = static_cast<int>(blockIdx.x * kSettleThreads + threadIdx.x);
  if (row >= op.logits.rows || op.rows[row].drafts > 0) {
    return;
  }
  do {
    op.settle(row++);
  } while (row < op.logits.rows && op.rows[row].drafts > 0);
}

}  // namespace

size_t sample_scratch_bytes(int vocabulary, const BatchLimits& limits) {
  return sizeof(sampling::GroupSummary) * sampling::group_count(vocabulary) * limits.outputs;
}

void sample(const Context& context, const Sample& op) {
  const int rows = op.logits.rows;
  const int vocabulary = op.logits.columns;
  auto* summaries = reinterpret_cast<sampling::GroupSummary*>(
      context.take_scratch(sample_scratch_bytes(vocabulary, {.outputs = rows})));
  const int blocks = divide_up(sampling::group_count(vocabulary), sampling::kSummarizeWarps);
  launch(context, sampling::summarize_kernel,
         {.grid = dim3(blocks, rows), .block = sampling::kSummarizeWarps * kWarpSize}, op,
         summaries);
  launch(context, sampling::choose_kernel, {.grid = dim3(rows), .block = sampling::kChooseThreads},
         op, summaries);
  if (op.has_drafts()) {
    launch(context, settle_kernel,
           {.grid = dim3(divide_up(rows, kSettleThreads)), .block = kSettleThreads}, op);
  }
}

}  // namespace sloop::cuda
