#pragma once

// The kernels that load a matrix. Every pointer here is to the card's memory.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/cuda/context.h"

namespace sloop::cuda {

// Plain rows, or the recipe for random ones.
struct PlainRows {
  int rows = 0;
  int columns = 0;
  const void* data = nullptr;
  ScalarType type = ScalarType::f32;
  uint64_t seed = 0;
  float deviation = 0;
  int first_random_row = 0;
};

// Rounds them to packed rows of a format that has a quantiser. `importance` covers whole blocks.
void quantize_rows(const Context& context, const PlainRows& rows, const float* importance,
                   WeightFormat format, std::byte* packed);

// A run of outputs starts at a multiple of this.
inline constexpr int kOutputsAlignment = 32;

// A matrix of zeros, with the source's shape and format.
std::unique_ptr<Matrix> allocate_matrix(const Context& context, const MatrixSource& source);

// Fills a run of its outputs from their packed rows: if it is gated, gate rows and then up rows.
void place_outputs(const Context& context, std::byte* packed, int first, int count,
                   const Matrix& matrix);

}  // namespace sloop::cuda
