// Turns a sequence's rounded pages into BF16 ahead of a long run of prompt rows. Otherwise each
// block of queries expands them again, and waits for shared memory. Both ways give the same bits.

#include "backends/cuda/attention/flash.cuh"
#include "backends/cuda/launch.cuh"

namespace sloop::cuda::attend {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 8;

template <int Size, KvFormat Format>
__global__ void expand_kernel(const __grid_constant__ Attention op, SharedTile<Size>* tiles) {
  const Segment segment = op.batch.segments[0];
  const int heads = op.geometry.kv_heads;
  const int pages =
      visible_keys(op.geometry, segment, segment.cached_tokens + segment.row_count - 1).end_page();
  begin_kernel();
  for (int index = static_cast<int>(blockIdx.x); index < 2 * heads * pages; index += gridDim.x) {
    const std::byte* keys =
        find_keys<Size>(op, segment.sequence, index / 2 / heads, index / 2 % heads);
    expand_tile<Format, kThreads>(tiles[index], keys + index % 2 * tile_bytes(Size, Format),
                                  threadIdx.x);
  }
}

}  // namespace

size_t expanded_bytes(const AttentionGeometry& geometry, KvFormat format, int rows, int pages) {
  // By estimate, expanding costs what it saves on 1,000.
  constexpr int kLeastQueries = 2048;
  const bool pays = format != KvFormat::bf16 && geometry.window == 0 &&
                    geometry.head_size <= kWarpHeadSize &&
                    rows * group_size(geometry) >= kLeastQueries;
  const size_t tile = tile_bytes(padded_head_size(geometry.head_size), KvFormat::bf16);
  return pays ? 2 * tile * geometry.kv_heads * pages : 0;
}

void launch_expand(const Context& context, const Attention& op, std::byte* expanded) {
  with_padded_head_size<kWarpHeadSize>(op.geometry, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    launch(context,
           op.cache.format == KvFormat::int8 ? expand_kernel<kSize, KvFormat::int8>
                                             : expand_kernel<kSize, KvFormat::int4>,
           {.grid = kBlocksPerMultiprocessor * context.multiprocessors, .block = kThreads}, op,
           reinterpret_cast<SharedTile<kSize>*>(expanded));
  });
}

}  // namespace sloop::cuda::attend
