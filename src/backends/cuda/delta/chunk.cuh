#pragma once

// Prompt rows: the recurrence in chunks of 64 tokens, as matrix products.
//
// Within a chunk that starts from state S, let d(i, j) be the decay from after token j to after
// token i, and d(i) that from the chunk's start. Token i adds u_i k_i^T to the state, where
//   u_i = strength_i * (v_i - d(i) S k_i - sum over j < i of d(i, j) (k_i . k_j) u_j).
// That is a triangular system, whose solution U = solver * (V - d K S^T) has a 64x64 `solver` that
// does not depend on S. With scores(i, j) = d(i, j) (q_i . k_j) for j <= i,
//   O = d Q S^T + scores * U,   and the next state is   d(63) S + sum over j of d(63, j) u_j k_j^T.
//
// prepare.cuh does all that needs no state, for all chunks at once; scan.cuh walks through the
// chunks in order; finish.cuh normalises and gates the output.

#include "backends/cuda/delta/head.cuh"

namespace sloop::cuda::delta {

inline constexpr int kChunkTokens = kPageTokens;
inline constexpr int kChunkTiles = kChunkTokens / kTileSize;

// Rows of a segment between two lines of the grid. They fill a chunk's matrices from the top, and
// zeros fill the rest.
struct Chunk {
  int first_row;
  int rows;  // Not positive past the segment's end.
};

__device__ __forceinline__ Chunk chunk_of(const Segment& segment, int index) {
  const int line = index * kChunkTokens - segment.cached_tokens % kChunkTokens;
  const int begin = max(line, 0);
  return {segment.first_row + begin, min(line + kChunkTokens, segment.row_count) - begin};
}

// Aligned for copy_async().
struct alignas(16) TokenDecay {
  float since_start;  // d(i)
  float until_end;    // d(63, i)
};

// Scratch memory of [head][row of the batch][Width].
template <typename Element, int Width>
struct HeadRows {
  Element* data;
  int rows;

  __device__ Element* at(int head, int row) const {
    return data + (static_cast<int64_t>(head) * rows + row) * Width;
  }
};

// What the three kernels hand to each other.
struct ChunkScratch {
  HeadRows<__half, kHeadSize> queries;  // By key head, and of unit length, as are the keys.
  HeadRows<__half, kHeadSize> keys;
  HeadRows<__half, kHeadSize> values;  // The scan replaces them with S q.
  // Of these two, tiles above the diagonal are never written.
  HeadRows<__half, kChunkTokens> solvers;
  HeadRows<__half, kChunkTokens> scores;
  HeadRows<TokenDecay, 1> decays;
};

// Eight 16-bit values, which move as one.
struct alignas(16) Octet {
  static constexpr int kSize = 8;
  uint32_t pairs[kSize / 2];
};

inline constexpr int kHeadOctets = kHeadSize / Octet::kSize;

__device__ __forceinline__ bool is_whole_octet(const Bf16* address, int count) {
  return count >= Octet::kSize && reinterpret_cast<uintptr_t>(address) % sizeof(Octet) == 0;
}

// Only unusual head sizes come here.
__device__ __noinline__ inline Octet load_ragged_octet(const Bf16* source, int count) {
  Octet octet = {};
#pragma unroll
  for (int index = 0; index < Octet::kSize; ++index) {
    if (index < count) {
      octet.pairs[index / 2] |= uint32_t{__bfloat16_as_ushort(source[index])} << (index % 2 * 16);
    }
  }
  return octet;
}

// Reads an octet from each of the tensor rows that `row_of(index)` names. Each has at most `count`
// values, and zeros for the rest.
template <int Rows, typename RowOf>
__device__ __forceinline__ void load_octets(Octet (&octets)[Rows], const Tensor& tensor, int column,
                                            int count, RowOf row_of) {
  const auto source = [&](int index) { return tensor.row<const Bf16>(row_of(index)) + column; };
  if (is_whole_octet(source(0), count)) {
#pragma unroll
    for (int index = 0; index < Rows; ++index) {
      octets[index] = *reinterpret_cast<const Octet*>(source(index));
    }
    return;
  }
#pragma unroll
  for (int index = 0; index < Rows; ++index) {
    octets[index] = load_ragged_octet(source(index), count);
  }
}

// Writes at most `count` values.
__device__ __forceinline__ void store_octet(const Octet& octet, Bf16* destination, int count) {
  if (is_whole_octet(destination, count)) {
    *reinterpret_cast<Octet*>(destination) = octet;
    return;
  }
#pragma unroll
  for (int index = 0; index < Octet::kSize; ++index) {
    if (index < count) {
      destination[index] = __ushort_as_bfloat16(octet.pairs[index / 2] >> (index % 2 * 16));
    }
  }
}

}  // namespace sloop::cuda::delta
