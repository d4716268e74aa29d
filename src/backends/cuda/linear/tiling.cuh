#pragma once

// How the tiled kernels divide a product. A "patch" is what one thread block sums at a time: eight
// strips, one to a warp, by some rows of the input. Every sum runs over the columns in order, so
// the choice of patch never changes a result.

#include "backends/cuda/linear/product.cuh"

namespace sloop::cuda {

inline constexpr int kPatchStrips = 8;

struct Patch {
  int first_strip;
  int first_row;
};

template <int Rows>
class Patches {
 public:
  // Each aligned run of `together` patches has the same strips, even if some must be empty.
  __host__ __device__ explicit Patches(const Product& product, int strips = kPatchStrips,
                                       int together = 1)
      : strips_(strips),
        across_(divide_up(product.weight.strips, strips_)),
        down_(round_up(divide_up(product.input.rows, Rows), together)) {}

  __host__ __device__ int count() const { return across_ * down_; }

  // Patches that run together share a band of input rows, which then stays in L2.
  __device__ Patch operator[](int index) const {
    constexpr int kBandPatches = 8;
    const int band_first = index / (kBandPatches * across_) * kBandPatches;
    const int band_height = min(kBandPatches, down_ - band_first);
    const int in_band = index - band_first * across_;
    return {.first_strip = in_band / band_height * strips_,
            .first_row = (band_first + in_band % band_height) * Rows};
  }

  // The time that the product takes, in units of one input row of one patch.
  int cost(const Context& context) const {
    constexpr int kDecodingCost = 24;
    return divide_up(count(), context.multiprocessors) * (Rows + kDecodingCost);
  }

 private:
  int strips_;
  int across_;
  int down_;
};

// One step of the pipeline: a block of columns, for the patch's inputs and its strips.
template <typename Tile, int Rows>
struct alignas(1024) PatchStage {
  std::byte inputs[Rows * kBlockColumns * sizeof(Bf16)];  // Laid out by swizzled_offset().
  std::byte weights[kPatchStrips][Tile::kBlockBytes];
};

}  // namespace sloop::cuda
