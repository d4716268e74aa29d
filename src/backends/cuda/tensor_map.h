#pragma once

// Tensor maps tell Hopper's copy engine how to fetch boxes of an array. All have three dimensions,
// and a box holds zeros wherever it reaches outside the array.

#include <cuda.h>

#include "base/tensor.h"

namespace sloop::cuda {

// Boxes of 64 columns by `box_rows` of a BF16 tensor, at (column, row, 0). They arrive laid out by
// swizzled_offset().
CUtensorMap map_activations(const Tensor& tensor, int box_rows);

struct TileCounts {
  int rows = 0;
  int tiles = 0;  // In each row.
};

// Boxes of a dense array of opaque tiles of up to 2,048 bytes, at (0, tile, row).
CUtensorMap map_tiles(const void* data, int tile_bytes, TileCounts array, TileCounts box);

// A stage of a matrix kernel takes just two copies, since the engine needs about 100 cycles to
// start each.
struct ProductMaps {
  CUtensorMap inputs;
  CUtensorMap weights;
};

}  // namespace sloop::cuda
