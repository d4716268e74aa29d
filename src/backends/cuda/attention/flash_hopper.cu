// Flash attention for prompt rows on wgmma.
//
// One warpgroup brings in tiles. Two others take 64 queries each. Each of those starts the scores
// of a page together with the values of the page before, and does its softmax while the tensor
// cores work. The two take turns at starting products, so that their softmaxes do not coincide.
// Where that would leave half of the card idle, a block has one consumer, with the same results.

#include "backends/cuda/attention/flash.cuh"
#include "backends/cuda/launch.cuh"
#include "backends/cuda/wgmma.cuh"

namespace sloop::cuda::attend {
namespace {

using hopper::kWarpgroupSize;

constexpr int kConsumers = 2;
constexpr int kConsumerQueries = 64;
constexpr int kThreads = (1 + kConsumers) * hopper::kWarpgroupSize;

template <int Size>
constexpr int kStages = Size == kWarpHeadSize ? 2 : 4;

template <int Size>
struct SharedTiles {
  SharedTile<Size> queries[kConsumers];
  SharedTile<Size> keys[kStages<Size>];
  SharedTile<Size> values[kStages<Size>];
  // Where rounded keys and values land, before they are expanded.
  std::byte codes[2][tile_bytes(Size, KvFormat::int8)];
};

// Another 1 KB goes to the barriers and the alignment after them.
static_assert(sizeof(SharedTiles<kWarpHeadSize>) <= 226 * 1024);

#if SLOOP_HOPPER_CODE

constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

// Hardware barriers: one for the producer, then two for each consumer.
constexpr int kProducerBarrier = 1;
constexpr int kConsumerBarrier = 2;
constexpr int kTurnBarrier = kConsumerBarrier + kConsumers;

__device__ __forceinline__ int consumers() {
  return static_cast<int>(blockDim.x) / kWarpgroupSize - 1;
}

// Hands the stages of keys, or of values, between the producer and the consumers. Steps count the
// block's pages from zero.
template <int Stages>
class Ring {
 public:
  __device__ void initialize(int producers) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].initialize(producers);
      empty_[stage].initialize(consumers() * hopper::kWarpgroupSize / kWarpSize);
    }
  }

  // Returns the barrier to arrive on once the stage is filled.
  __device__ hopper::Barrier& wait_until_empty(unsigned step) {
    empty_[step % Stages].wait((step / Stages + 1) % 2);
    return full_[step % Stages];
  }

  __device__ void wait_until_full(unsigned step) { full_[step % Stages].wait(step / Stages % 2); }

  __device__ void release(unsigned step) {
    if (lane_index() == 0) {
      empty_[step % Stages].arrive();
    }
  }

 private:
  hopper::Barrier full_[Stages];
  hopper::Barrier empty_[Stages];
};

template <int Size>
struct Rings {
  Ring<kStages<Size>> keys;
  Ring<kStages<Size>> values;
  hopper::Barrier codes_full[2];

  __device__ void initialize(bool copies_pages) {
    const int producers = copies_pages ? 1 : hopper::kWarpgroupSize;
    keys.initialize(producers);
    values.initialize(producers);
    for (hopper::Barrier& barrier : codes_full) {
      barrier.initialize(1);
    }
    hopper::publish_barriers();
  }
};

__device__ __forceinline__ void fetch(void* destination, const std::byte* source, int bytes,
                                      hopper::Barrier& full) {
  full.arrive_expecting(bytes);
  hopper::copy_bulk(shared_address(destination), source, bytes, full);
}

// One thread copies BF16 tiles, in the order of use: a page's keys, then the values of the page
// before.
template <int Size>
__device__ __forceinline__ void copy_pages(const Attention& op, const QueryRun& run,
                                           const std::byte* expanded, SharedTiles<Size>& tiles,
                                           Rings<Size>& rings) {
  constexpr int kTileBytes = tile_bytes(Size, KvFormat::bf16);
  const std::byte* keys = nullptr;
  for (unsigned step = 0; step <= run.pages; ++step) {
    const std::byte* earlier_keys = keys;
    if (step < run.pages) {
      const int page = run.first_page + step;
      keys = expanded != nullptr
                 ? expanded + int64_t{page * op.geometry.kv_heads + run.kv_head} * (2 * kTileBytes)
                 : find_keys<Size>(op, run.segment.sequence, page, run.kv_head);
      fetch(&tiles.keys[step % kStages<Size>], keys, kTileBytes, rings.keys.wait_until_empty(step));
    }
    if (step > 0) {
      fetch(&tiles.values[(step - 1) % kStages<Size>], earlier_keys + kTileBytes, kTileBytes,
            rings.values.wait_until_empty(step - 1));
    }
  }
}

// The whole warpgroup expands rounded tiles. The codes come by bulk copy, because these threads
// have too few registers to hide the latency of global loads.
template <KvFormat Format, int Size>
__device__ __forceinline__ void expand_pages(const Attention& op, const QueryRun& run,
                                             SharedTiles<Size>& tiles, Rings<Size>& rings) {
  constexpr int kTileBytes = tile_bytes(Size, Format);
  const auto find_page = [&](int step) {
    return step < run.pages
               ? find_keys<Size>(op, run.segment.sequence, run.first_page + step, run.kv_head)
               : nullptr;
  };
  // Kind 0 is keys, and 1 values.
  const auto fetch_codes = [&](const std::byte* page, int kind) {
    if (threadIdx.x == 0 && page != nullptr) {
      fetch(tiles.codes[kind], page + kind * kTileBytes, kTileBytes, rings.codes_full[kind]);
    }
  };
  fetch_codes(find_page(0), 0);
  fetch_codes(find_page(0), 1);
  for (unsigned step = 0; step < run.pages; ++step) {
    const std::byte* next_page = find_page(step + 1);
#pragma unroll
    for (int kind = 0; kind < 2; ++kind) {
      rings.codes_full[kind].wait(step % 2);
      hopper::Barrier& full = (kind == 0 ? rings.keys : rings.values).wait_until_empty(step);
      expand_tile<Format, hopper::kWarpgroupSize>(
          (kind == 0 ? tiles.keys : tiles.values)[step % kStages<Size>], tiles.codes[kind],
          threadIdx.x);
      hopper::fence_async_proxy();
      full.arrive();
      hopper::sync_named(kProducerBarrier, hopper::kWarpgroupSize);
      fetch_codes(next_page, kind);
    }
  }
}

// The queries as the left operand. With both operands in shared memory, a product only 64 wide
// needs all of that memory's bandwidth, so they stay in registers where the sums leave room.
template <int Size, int Used>
class QueryOperand {
 public:
  __device__ explicit QueryOperand(const WarpQueries<Size>& queries)
      : tile_(hopper::describe_tile(shared_address(queries.tile))) {
    if constexpr (kHeld) {
      const int lane = lane_index();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        load_matrices(held_[step],
                      shared_address(queries.address(lane % 16, 2 * step + lane / 16)));
      }
    }
  }

  __device__ void start_scores(float (&scores)[kScoresPerLane],
                               const SharedTile<Size>& keys) const {
    const uint64_t right = hopper::describe_tile(shared_address(keys.bytes));
    hopper::begin_products();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int offset = chunk_offset(0, 2 * step) / 16;
      if constexpr (kHeld) {
        hopper::multiply_async(scores, held_[step], right + offset, step > 0);
      } else {
        hopper::multiply_async(scores, tile_ + offset, right + offset, step > 0);
      }
    }
    hopper::commit_products();
  }

 private:
  static constexpr int kSteps = Used / 16;
  static constexpr bool kHeld = Size < kWarpHeadSize;

  uint64_t tile_;
  uint32_t held_[kSteps][4];
};

template <int Used, int Size>
__device__ __forceinline__ void start_values(float (&sums)[kSumsPerLane<Used>],
                                             const uint32_t (&weights)[kKeySteps][4],
                                             const SharedTile<Size>& values) {
  const uint64_t right = hopper::describe_tile(shared_address(values.bytes), kPanelBytes);
  hopper::begin_products();
#pragma unroll
  for (int step = 0; step < kKeySteps; ++step) {
    hopper::multiply_async</*Transposed=*/true>(sums, weights[step],
                                                right + chunk_offset(16 * step, 0) / 16);
  }
  hopper::commit_products();
}

__device__ __forceinline__ void wait_for_turn(int consumer) {
  if (consumers() > 1) {
    hopper::sync_named(kTurnBarrier + consumer, kConsumers * hopper::kWarpgroupSize);
  }
}

__device__ __forceinline__ void pass_turn(int consumer) {
  static_assert(kConsumers == 2);
  if (consumers() > 1) {
    asm volatile("bar.arrive %0, %1;" ::"r"(kTurnBarrier + 1 - consumer),
                 "n"(kConsumers * hopper::kWarpgroupSize)
                 : "memory");
  }
}

template <int Size, int Used>
__device__ __forceinline__ void consume(const Attention& op, const QueryRun& run,
                                        const Chunk* prepared_queries, SharedTiles<Size>& tiles,
                                        Rings<Size>& rings) {
  const int warp_first = (warp_index() - hopper::kWarpgroupSize / kWarpSize) * kWarpQueries;
  const int consumer = warp_first / kConsumerQueries;
  const WarpQueries<Size> queries = {run.first + warp_first, tiles.queries[consumer].bytes,
                                     warp_first % kConsumerQueries};
  queries.load(op, run, prepared_queries);
  Softmax softmax(op, run, queries.first);
  commit_copies();
  wait_for_copies<0>();
  hopper::fence_async_proxy();
  hopper::sync_named(kConsumerBarrier + consumer, hopper::kWarpgroupSize);
  const QueryOperand<Size, Used> operand(queries);

  float sums[kSumsPerLane<Size>] = {};
  auto& used_sums = reinterpret_cast<float(&)[kSumsPerLane<Used>]>(sums);
  float scores[kScoresPerLane] = {};
  uint32_t weights[kKeySteps][4];

  rings.keys.wait_until_full(0);
  operand.start_scores(scores, tiles.keys[0]);
  hopper::wait_for_products<0>();
  hopper::pin_registers(scores);
  rings.keys.release(0);
  softmax.weigh(scores, run.first_page);
  pack_weights(scores, weights);

  if (consumer == 1) {
    pass_turn(consumer);
  }
  const unsigned last = run.pages - 1;
  rings.keys.wait_until_full(min(1U, last));
  for (unsigned step = 1; step <= last; ++step) {
    wait_for_turn(consumer);
    operand.start_scores(scores, tiles.keys[step % kStages<Size>]);
    rings.values.wait_until_full(step - 1);
    start_values<Used>(used_sums, weights, tiles.values[(step - 1) % kStages<Size>]);
    pass_turn(consumer);

    hopper::wait_for_products<1>();
    hopper::pin_registers(scores);
    rings.keys.release(step);
    softmax.weigh(scores, run.first_page + step);
    hopper::pin_registers(scores);
    // Early, because its loop keeps the assembler from hoisting the next wait above the masking and
    // the maxima.
    rings.keys.wait_until_full(min(step + 1, last));

    hopper::wait_for_products<0>();
    hopper::pin_registers(used_sums);
    hopper::pin_registers(scores);
    rings.values.release(step - 1);
    softmax.rescale(used_sums);
    pack_weights(scores, weights);
  }
  if (consumer == 0) {
    wait_for_turn(consumer);  // Leaves no barrier half full.
  }

  rings.values.wait_until_full(last);
  start_values<Used>(used_sums, weights, tiles.values[last % kStages<Size>]);
  hopper::wait_for_products<0>();
  hopper::pin_registers(used_sums);
  queries.store(op, run, sums, softmax.totals());
}

#endif  // SLOOP_HOPPER_CODE

// Channels from `Used` on are padding, and are not multiplied.
template <int Size, int Used = Size>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_flash_kernel(const __grid_constant__ Attention op, const Chunk* prepared_queries,
                        const std::byte* expanded) {
#if SLOOP_HOPPER_CODE
  extern __shared__ __align__(1024) std::byte shared_bytes[];
  __shared__ Rings<Size> rings;
  auto& tiles = *reinterpret_cast<SharedTiles<Size>*>(shared_bytes);
  const QueryRun run(op, consumers() * kConsumerQueries);
  if (run.first >= run.end) {
    return;
  }
  const KvFormat format = expanded != nullptr ? KvFormat::bf16 : op.cache.format;
  if (threadIdx.x == 0) {
    rings.initialize(format == KvFormat::bf16);
  }
  __syncthreads();
  wait_for_earlier_kernels();
  release_next_kernel();  // Only now, since a later op may read the cache before it waits.

  if (warp_index() < hopper::kWarpgroupSize / kWarpSize) {
    hopper::shrink_registers<kProducerRegisters>();
    if (format == KvFormat::int8) {
      expand_pages<KvFormat::int8>(op, run, tiles, rings);
    } else if (Used == Size && format == KvFormat::int4) {
      expand_pages<KvFormat::int4>(op, run, tiles, rings);
    } else if (threadIdx.x == 0) {
      copy_pages(op, run, expanded, tiles, rings);
    }
  } else {
    hopper::grow_registers<kConsumerRegisters>();
    consume<Size, Used>(op, run, prepared_queries, tiles, rings);
  }
#endif
}

}  // namespace

void launch_hopper_flash(const Context& context, const Attention& op, const std::byte* queries,
                         const std::byte* expanded) {
  const dim3 finest = flash_grid(op, kConsumerQueries);
  const int consumers =
      static_cast<int>(finest.x * finest.y) <= context.multiprocessors ? 1 : kConsumers;
  with_padded_head_size<kWarpHeadSize>(op.geometry, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    // Vision towers have heads of 72 or 80, and small encoders of 32. int4 fills the padding.
    constexpr int kNarrow = kSize == 64 ? 32 : (kSize == 128 ? 80 : kSize);
    launch(context,
           op.geometry.head_size <= kNarrow && op.cache.format != KvFormat::int4
               ? hopper_flash_kernel<kSize, kNarrow>
               : hopper_flash_kernel<kSize>,
           {.grid = flash_grid(op, consumers * kConsumerQueries),
            .block = dim3((1 + consumers) * kWarpgroupSize),
            .shared_bytes = sizeof(SharedTiles<kSize>)},
           op, reinterpret_cast<const Chunk*>(queries), expanded);
  });
}

}  // namespace sloop::cuda::attend
