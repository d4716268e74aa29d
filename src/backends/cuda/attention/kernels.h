#pragma once

// The launches that make up an Attention, and the sizes that the host and the kernels agree on.

#include <cstddef>
#include <type_traits>

#include "backends/cuda/context.h"
#include "ops/attention.h"

namespace sloop::cuda::attend {

// The largest head that one warp holds. Hopper's kernels go no further.
inline constexpr int kWarpHeadSize = 256;

// Kernels are compiled for four head sizes. Other heads are padded with zeros, in the cache too.
constexpr int padded_head_size(int head_size) {
  if (head_size <= 64) {
    return 64;
  }
  if (head_size <= 128) {
    return 128;
  }
  return head_size <= kWarpHeadSize ? kWarpHeadSize : kMaxHeadSize;
}

// Calls `body` with the padded head size as a compile-time constant. It is at most `Largest`.
template <int Largest = kMaxHeadSize, typename Body>
void with_padded_head_size(const AttentionGeometry& geometry, Body body) {
  switch (padded_head_size(geometry.head_size)) {
    case 64:
      return body(std::integral_constant<int, 64>());
    case 128:
      return body(std::integral_constant<int, 128>());
    case kWarpHeadSize:
      return body(std::integral_constant<int, kWarpHeadSize>());
    default:
      return body(std::integral_constant<int, Largest>());
  }
}

// Calls `body` with the padded head size and the cache's format as compile-time constants.
template <typename Body>
void with_cache_layout(const Attention& op, Body body) {
  with_padded_head_size(op.geometry, [&](auto size) {
    switch (op.cache.format) {
      case KvFormat::bf16:
        return body(size, std::integral_constant<KvFormat, KvFormat::bf16>());
      case KvFormat::int8:
        return body(size, std::integral_constant<KvFormat, KvFormat::int8>());
      case KvFormat::int4:
        return body(size, std::integral_constant<KvFormat, KvFormat::int4>());
    }
  });
}

// Query heads that share a KV head.
SLOOP_HOST_DEVICE constexpr int group_size(const AttentionGeometry& geometry) {
  return geometry.query_heads / geometry.kv_heads;
}

inline constexpr int kChannelsPerScale = 32;

// A tile is the keys, or the values, of one head in one page. cache.cuh has the layout.
SLOOP_HOST_DEVICE constexpr int tile_bytes(int padded_size, KvFormat format) {
  const int elements = kPageTokens * padded_size;
  const int codes = format == KvFormat::int4 ? elements / 2 : elements;
  return format == KvFormat::bf16 ? 2 * elements : codes + 2 * elements / kChannelsPerScale;
}

// Appends every row's key and value, if it has any. Unless `queries` is null, fills it with the
// finished queries: BF16 [rows, query_heads, padded head size].
void launch_prepare(const Context& context, const Attention& op, std::byte* queries);

// Attention for prompt rows, after launch_prepare().
void launch_portable_flash(const Context& context, const Attention& op, const std::byte* queries);
// It reads the cache itself if `expanded` is null.
void launch_hopper_flash(const Context& context, const Attention& op, const std::byte* queries,
                         const std::byte* expanded);

// Fills `expanded` with the pages of the batch's one sequence, in their order and in BF16, after
// launch_prepare(). The size is 0 where that would not pay.
void launch_expand(const Context& context, const Attention& op, std::byte* expanded);
size_t expanded_bytes(const AttentionGeometry& geometry, KvFormat format, int rows, int pages);

// The whole op, for prompt rows whose batch may change their bits. It declines all but a few rows
// of one short sequence, in a plain layer.
bool try_launch_short_prompt_hopper(const Context& context, const Attention& op);

// Attention for generated rows. The first is for segments of one row, and appends too. The second
// follows launch_prepare(). Both need decode_scratch_bytes().
void launch_decode(const Context& context, const Attention& op);
void launch_verify(const Context& context, const Attention& op, const std::byte* queries,
                   std::byte* scratch);
size_t decode_scratch_bytes(const AttentionGeometry& geometry, int rows);

// Attention for rows of either role that have a selection, after launch_prepare().
void launch_sparse(const Context& context, const Attention& op, const std::byte* queries,
                   std::byte* scratch);
size_t sparse_scratch_bytes(const AttentionGeometry& geometry, RowRole role, int rows);

}  // namespace sloop::cuda::attend
