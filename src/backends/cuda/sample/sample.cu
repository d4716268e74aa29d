#include "backends/cuda/sample/sample.h"

#include "backends/cuda/sample/choose.cuh"
#include "backends/cuda/sample/summarize.cuh"

namespace sloop::cuda {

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
}

}  // namespace sloop::cuda
