#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <cstdint>

#include "backends/cuda/attention/kernels.h"

namespace sloop::cuda {
namespace {

size_t query_bytes(const AttentionGeometry& geometry, int rows) {
  return sizeof(uint16_t) * rows * geometry.query_heads *
         attend::padded_head_size(geometry.head_size);
}

size_t verify_bytes(const AttentionGeometry& geometry, int rows) {
  return query_bytes(geometry, rows) + attend::decode_scratch_bytes(geometry, rows);
}

size_t sparse_bytes(const AttentionGeometry& geometry, RowRole role, int rows) {
  return query_bytes(geometry, rows) + attend::sparse_scratch_bytes(geometry, role, rows);
}

// Expanded pages follow the queries.
size_t expanded_start(const AttentionGeometry& geometry, int rows) {
  return round_up(query_bytes(geometry, rows), 1024);
}

// Null where it would not pay, or there is no room.
const std::byte* expand_if_worthwhile(const Context& context, const Attention& op) {
  const BatchShape& shape = op.batch.shape;
  const size_t start = expanded_start(op.geometry, shape.rows);
  const size_t bytes =
      attend::expanded_bytes(op.geometry, op.cache.format, shape.rows, op.batch.pages_per_sequence);
  if (shape.segments > 1 || bytes == 0 || start + bytes > context.scratch_bytes) {
    return nullptr;
  }
  std::byte* expanded = context.take_scratch(start + bytes) + start;
  attend::launch_expand(context, op, expanded);
  return expanded;
}

}  // namespace

size_t kv_page_bytes(const AttentionGeometry& geometry, KvFormat format) {
  return size_t{2} * geometry.kv_heads *
         attend::tile_bytes(attend::padded_head_size(geometry.head_size), format);
}

size_t attention_scratch_bytes(const AttentionGeometry& geometry, const BatchLimits& limits) {
  return std::max(query_bytes(geometry, limits.prompt_rows),
                  verify_bytes(geometry, limits.generated_rows));
}

size_t expanding_scratch_bytes(const AttentionGeometry& geometry, const BatchLimits& limits,
                               KvFormat format) {
  return expanded_start(geometry, limits.prompt_rows) +
         attend::expanded_bytes(geometry, format, limits.prompt_rows,
                                divide_up(limits.context_tokens, kPageTokens));
}

size_t sparse_attention_scratch_bytes(const AttentionGeometry& geometry,
                                      const BatchLimits& limits) {
  return std::max(sparse_bytes(geometry, RowRole::prompt, limits.prompt_rows),
                  sparse_bytes(geometry, RowRole::generated, limits.generated_rows));
}

void attention(const Context& context, const Attention& op) {
  const BatchShape& shape = op.batch.shape;
  if (op.geometry.query_heads == 0) {
    attend::launch_prepare(context, op, nullptr);
    return;
  }
  if (op.selection.blocks.data != nullptr) {
    std::byte* queries = context.take_scratch(sparse_bytes(op.geometry, shape.role, shape.rows));
    attend::launch_prepare(context, op, queries);
    attend::launch_sparse(context, op, queries, queries + query_bytes(op.geometry, shape.rows));
    return;
  }
  if (shape.role == RowRole::generated && shape.longest_segment == 1) {
    attend::launch_decode(context, op);
    return;
  }
  if (shape.role == RowRole::generated) {
    std::byte* queries = context.take_scratch(verify_bytes(op.geometry, shape.rows));
    attend::launch_prepare(context, op, queries);
    attend::launch_verify(context, op, queries, queries + query_bytes(op.geometry, shape.rows));
    return;
  }
  const bool on_hopper = context.hopper && op.geometry.head_size <= attend::kWarpHeadSize;
  if (on_hopper && !context.batch_invariant &&
      attend::try_launch_short_prompt_hopper(context, op)) {
    return;
  }
  std::byte* queries = context.take_scratch(query_bytes(op.geometry, shape.rows));
  attend::launch_prepare(context, op, queries);
  if (on_hopper) {
    attend::launch_hopper_flash(context, op, queries, expand_if_worthwhile(context, op));
  } else {
    attend::launch_portable_flash(context, op, queries);
  }
}

}  // namespace sloop::cuda
