#pragma once

// The first kernel of chunk.cuh: convolution, gates, and each chunk's solver and scores.
//
// A block is one chunk of one key head, with the value heads that share it. Each warp owns a band
// of 16 rows of the 64x64 matrices.

#include "backends/cuda/delta/chunk.cuh"
#include "backends/cuda/launch.cuh"

namespace sloop::cuda::delta {

inline constexpr int kPrepareThreads = kChunkTiles * kWarpSize;
// In the convolution a thread takes eight channels of this many successive tokens.
inline constexpr int kRunTokens = kChunkTokens * kHeadOctets / kPrepareThreads;
// A stronger decay leaves nothing either, but would round away the weak ones summed after it.
inline constexpr float kLowestLog2Decay = -40;

struct ChunkGates {
  float log2_decays[kChunkTokens];  // Summed from the chunk's start.
  float strengths[kChunkTokens];
};

using ChunkSquare = SharedMatrix<kChunkTokens, kChunkTokens>;

struct PrepareShared {
  SharedMatrix<kChunkTokens, kHeadSize> queries;
  SharedMatrix<kChunkTokens, kHeadSize> keys;
  // Tiles of the triangular system. Those on the diagonal are already inverted.
  ChunkSquare system;
  ChunkGates gates[kChunkTiles];  // Each warp works out those of one value head.
};

// Chunks are numbered with gaps, so that a block finds its own without counting earlier ones: n
// rows make at most n / 64 + 2 chunks.
__host__ __device__ constexpr int first_chunk_number(int first_row, int segment_index) {
  return first_row / kChunkTokens + 2 * segment_index;
}

__device__ __forceinline__ int segment_of_chunk(const Batch& batch, int number) {
  int low = 0;
  for (int high = batch.shape.segments; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (first_chunk_number(batch.segments[middle].first_row, middle) <= number) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

// Convolves one part of a value head into scratch memory, and queries and keys into `shared` too.
__device__ __forceinline__ void convolve_part(const DeltaRule& op, const ChunkScratch& scratch,
                                              const Segment& segment, const Chunk& chunk, int head,
                                              int part, PrepareShared& shared) {
  const int first_channel = static_cast<int>(threadIdx.x) % kHeadOctets * Octet::kSize;
  const int first_token = static_cast<int>(threadIdx.x) / kHeadOctets * kRunTokens;
  const Columns columns = part_columns(op.geometry, head, part);
  const int column = columns.first + first_channel;
  const int channels = columns.count - first_channel;

  // Past the chunk's end its last row repeats. Having no strength, such tokens change nothing.
  const int oldest_row = chunk.first_row + first_token - kWindowTokens;
  Octet raw[kWindowTokens + kRunTokens];
  load_octets(raw, op.input, column, channels, [&](int step) {
    return min(max(oldest_row + step, segment.first_row), chunk.first_row + chunk.rows - 1);
  });
  float4 taps[Octet::kSize];
  load_taps(taps, op, column, channels);
  if (oldest_row < segment.first_row) {
    const auto& window = head_state(op, segment, head).window;
#pragma unroll
    for (int step = 0; step < kWindowTokens; ++step) {
      if (const int slot = oldest_row + step - segment.first_row + kWindowTokens;
          slot < kWindowTokens) {
        raw[step] = segment.cached_tokens > 0
                        ? *reinterpret_cast<const Octet*>(&window[slot][part][first_channel])
                        : Octet{};
      }
    }
  }

  auto& matrix = part == kQueryPart ? shared.queries : shared.keys;
  const int key_head = head / heads_per_key(op.geometry);
  __half* destination = part == kValuePart ? scratch.values.at(head, chunk.first_row)
                        : part == kKeyPart ? scratch.keys.at(key_head, chunk.first_row)
                                           : scratch.queries.at(key_head, chunk.first_row);
  float4 inputs[Octet::kSize] = {};
#pragma unroll
  for (int step = 0; step < kWindowTokens + kRunTokens; ++step) {
#pragma unroll
    for (int index = 0; index < Octet::kSize; ++index) {
      const float2 pair = unpack_pair(raw[step].pairs[index / 2]);
      inputs[index] = shift_in(inputs[index], index % 2 == 0 ? pair.x : pair.y);
    }
    if (step < kWindowTokens) {
      continue;
    }
    float outputs[Octet::kSize];
    float squares = 0;
#pragma unroll
    for (int index = 0; index < Octet::kSize; ++index) {
      outputs[index] = convolve(taps[index], inputs[index]);
      squares = fmaf(outputs[index], outputs[index], squares);
    }
    const float scale = part == kValuePart ? 1 : unit_scale(warp_sum<kHeadOctets>(squares));
    Octet octet;
#pragma unroll
    for (int pair = 0; pair < Octet::kSize / 2; ++pair) {
      octet.pairs[pair] = pack_halves(outputs[2 * pair] * scale, outputs[2 * pair + 1] * scale);
    }
    const int token = first_token + step - kWindowTokens;
    if (part != kValuePart) {
      *reinterpret_cast<Octet*>(&matrix.values[token][first_channel]) = octet;
    }
    if (token < chunk.rows) {
      *reinterpret_cast<Octet*>(destination + token * kHeadSize + first_channel) = octet;
    }
  }
}

// One warp's work: each lane takes two successive tokens.
__device__ __forceinline__ void sum_decays(const DeltaRule& op, const ChunkScratch& scratch,
                                           const Chunk& chunk, int head, ChunkGates& result) {
  const int first_token = 2 * lane_index();
  const GateReader reader(op, head);
  float sums[2];
#pragma unroll
  for (int index = 0; index < 2; ++index) {
    const int token = first_token + index;
    const Gates gates =
        reader.read(op.input.row<const Bf16>(chunk.first_row + min(token, chunk.rows - 1)));
    sums[index] = token < chunk.rows ? fmaxf(gates.log2_decay, kLowestLog2Decay) : 0;
    result.strengths[token] = token < chunk.rows ? gates.strength : 0;
  }
  sums[1] += sums[0];
  float running = sums[1];
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, running, distance);
    if (lane_index() >= distance) {
      running += earlier;
      sums[0] += earlier;
    }
  }
  sums[1] = running;
  const float total = __shfl_sync(kAllLanes, running, kWarpSize - 1);
#pragma unroll
  for (int index = 0; index < 2; ++index) {
    const int token = first_token + index;
    result.log2_decays[token] = sums[index];
    if (token < chunk.rows) {
      *scratch.decays.at(head, chunk.first_row + token) = {exp2f(sums[index]),
                                                           exp2f(total - sums[index])};
    }
  }
}

// The inverse of I + L, where L is the part of `system` below its diagonal.
//
// Each round doubles the size of the inverted diagonal blocks, by
//   [A 0; C B]^-1 = [A^-1 0; -B^-1 C A^-1  B^-1].
// A series in powers of L would be as short, but its terms grow huge when keys repeat.
__device__ __forceinline__ HalfTile invert_triangle(const FloatTile& system) {
  const auto negated_corners = [&](int size) {
    return map(system, [=](float value, int row, int column) {
      return row > column && (row ^ column) / size == 1 ? -value : 0;
    });
  };
  FloatTile inverse = map(negated_corners(1), [](float value, int row, int column) {
    return row == column ? 1 : value;
  });
#pragma unroll
  for (int size = 2; size < kTileSize; size *= 2) {
    const HalfTile blocks = to_half(inverse);
    const HalfTile right_transposed =
        to_half(product(transpose(blocks), to_half(negated_corners(size))));
    add_product(inverse, blocks, right_transposed);
  }
  return to_half(inverse);
}

// A warp's band of K K^T and Q K^T, up to the diagonal.
struct Similarities {
  FloatTile keys[kChunkTiles];
  FloatTile queries[kChunkTiles];
};

__device__ __forceinline__ Similarities compare_tokens(const PrepareShared& shared, int band) {
  Similarities result = {};
#pragma unroll 2
  for (int depth = 0; depth < kHeadTiles; ++depth) {
    const HalfTile keys = shared.keys.left(band, depth);
    const HalfTile queries = shared.queries.left(band, depth);
#pragma unroll
    for (int tile = 0; tile < kChunkTiles; ++tile) {
      if (tile <= band) {
        const HalfTile earlier_keys = shared.keys.right(tile, depth);
        add_product(result.keys[tile], keys, earlier_keys);
        add_product(result.queries[tile], queries, earlier_keys);
      }
    }
  }
  return result;
}

// Applies one head's gates to the band, which gives its scores and its rows of the system.
__device__ __forceinline__ void apply_gates(const Similarities& similarities,
                                            const ChunkGates& gates, int band, ChunkSquare& system,
                                            __half* scores, int rows) {
#pragma unroll
  for (int tile = 0; tile < kChunkTiles; ++tile) {
    if (tile > band) {
      break;
    }
    const auto decayed = [&](float value, int row, int column) {
      const int later = band * kTileSize + row;
      const int earlier = tile * kTileSize + column;
      const float decay = exp2f(gates.log2_decays[later] - gates.log2_decays[earlier]);
      return later >= earlier ? value * decay : 0;
    };
    const FloatTile entries = map(similarities.keys[tile], [&](float value, int row, int column) {
      return decayed(value, row, column) * gates.strengths[band * kTileSize + row];
    });
    store_tile(to_half(map(similarities.queries[tile], decayed)), scores + tile * kTileSize,
               kChunkTokens, rows);
    system.store(band, tile, tile == band ? invert_triangle(entries) : to_half(entries));
  }
}

// Finds the band of X from X (I + L) = I, from the diagonal leftwards. The solver is X with each
// column scaled by its token's strength.
__device__ __forceinline__ void solve_band(const ChunkSquare& system, const ChunkGates& gates,
                                           int band, __half* solver, int rows) {
  FloatTile sums[kChunkTiles] = {};
#pragma unroll
  for (int tile = kChunkTiles - 1; tile >= 0; --tile) {
    if (tile > band) {
      continue;
    }
    const FloatTile inverse = tile == band
                                  ? to_float(system.left(tile, tile))
                                  : product(to_half(sums[tile]), system.transposed(tile, tile));
    const HalfTile negated = to_half(map(inverse, [](float value, int, int) { return -value; }));
#pragma unroll
    for (int earlier = 0; earlier < tile; ++earlier) {
      add_product(sums[earlier], negated, system.transposed(tile, earlier));
    }
    const FloatTile scaled = map(inverse, [&](float value, int, int column) {
      return value * gates.strengths[tile * kTileSize + column];
    });
    store_tile(to_half(scaled), solver + tile * kTileSize, kChunkTokens, rows);
  }
}

// Grid: [key heads, chunk numbers].
__global__ void __launch_bounds__(kPrepareThreads, 4)
    prepare_kernel(const DeltaRule op, const ChunkScratch scratch) {
  __shared__ PrepareShared shared;
  const int number = static_cast<int>(blockIdx.y);
  const int segment_index = segment_of_chunk(op.batch, number);
  const Segment segment = op.batch.segments[segment_index];
  const Chunk chunk =
      chunk_of(segment, number - first_chunk_number(segment.first_row, segment_index));
  begin_kernel();
  if (chunk.rows <= 0) {
    return;
  }

  const int heads = heads_per_key(op.geometry);
  const int first_head = static_cast<int>(blockIdx.x) * heads;
#pragma unroll 1
  for (int index = 0; index < kValuePart + heads; ++index) {
    const int part = min(index, kValuePart);
    convolve_part(op, scratch, segment, chunk, first_head + index - part, part, shared);
  }
  __syncthreads();

  const int band = warp_index();
  const int band_row = chunk.first_row + band * kTileSize;
  const int band_rows = chunk.rows - band * kTileSize;
  const Similarities similarities = compare_tokens(shared, band);
#pragma unroll 1
  for (int index = 0; index < heads; ++index) {
    const int head = first_head + index;
    if (index % kChunkTiles == 0 && index + band < heads) {
      sum_decays(op, scratch, chunk, head + band, shared.gates[band]);
    }
    const ChunkGates& gates = shared.gates[index % kChunkTiles];
    __syncthreads();
    apply_gates(similarities, gates, band, shared.system, scratch.scores.at(head, band_row),
                band_rows);
    __syncthreads();
    solve_band(shared.system, gates, band, scratch.solvers.at(head, band_row), band_rows);
    __syncthreads();
  }
}

}  // namespace sloop::cuda::delta
