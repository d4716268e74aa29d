#pragma once

// The ways to multiply generated rows that `sloop tune` chooses among. All give the same bits.

#include "backends/cuda/context.h"

namespace sloop::cuda {

// More rows than this suit Hopper's kernel for large batches.
inline constexpr int kMostMediumRows = 16;

// How that kernel cuts up a product.
struct PatchShape {
  int rows = 0;  // Of the input. 0: whatever shape is estimated to be fastest.
  int bands = 0;
  bool splits = false;  // Whether blocks share the patches of a last, partial round.
};

// What the registers allow: a thread holds a slice's sums and the totals.
constexpr int most_bands(int patch_rows) {
  return patch_rows == 128 ? 2 : (patch_rows == 64 ? 4 : 5);
}

// Those that can serve this many input rows, which are more than kMostMediumRows.
std::vector<PatchShape> patch_shapes(int rows);

struct Variant {
  bool medium = false;  // Take the medium kernel, whatever the rows.
  // Of the small kernel. 0: one, with room beside it for the next product's.
  int blocks_per_multiprocessor = 0;
  PatchShape patch;
};

KernelVariants linear_variants(const Context& context, const Linear& op);
// The default one, unless context.choices names another.
Variant chosen_variant(const Context& context, const Linear& op);

}  // namespace sloop::cuda
