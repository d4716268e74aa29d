#pragma once

#include <cstddef>

#include "backends/cuda/context.h"
#include "ops/attention.h"

namespace sloop::cuda {

size_t kv_page_bytes(const AttentionGeometry& geometry, KvFormat format);
size_t attention_scratch_bytes(const AttentionGeometry& geometry, const BatchLimits& limits);
// With so much, the Hopper kernels are faster on long prompts over a rounded cache.
size_t expanding_scratch_bytes(const AttentionGeometry& geometry, const BatchLimits& limits,
                               KvFormat format);
// What an op with a selection needs.
size_t sparse_attention_scratch_bytes(const AttentionGeometry& geometry, const BatchLimits& limits);
void attention(const Context& context, const Attention& op);

}  // namespace sloop::cuda
