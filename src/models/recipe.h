#pragma once

// Which format each matrix is kept in.

#include <cstdint>

#include "weights/formats.h"

namespace sloop {

enum class MatrixUse : uint8_t {
  projection,
  mixer_input,       // The projection that gives queries, keys and values, or their like.
  gated_projection,  // Gate rows, then up rows.
  head,
  router,
  stream_gate,  // Of a MixStreams, which takes neither bands nor lattice weights.
  experts,      // A stack of routed experts, of which a step reads only some.
  embedding,
  tied_embedding,  // The head too.
};

constexpr bool is_projection(MatrixUse use) {
  return use == MatrixUse::projection || use == MatrixUse::mixer_input ||
         use == MatrixUse::gated_projection || use == MatrixUse::head;
}

// With a mixer's input too, FP8 would add more than a quarter to the KL divergence of q4.
constexpr bool takes_fp8_prompts(MatrixUse use) {
  return use == MatrixUse::projection || use == MatrixUse::gated_projection;
}

// Small models lose the most to 4 bits, and have the least memory to save.
constexpr WeightFormat automatic_format(int64_t parameters) {
  return parameters < 2'000'000'000 ? WeightFormat::q8 : WeightFormat::q4;
}

// A looked-up row is not averaged with any other, so its error would reach every layer whole.
constexpr WeightFormat matrix_format(WeightFormat model_format, MatrixUse use) {
  // A small error in a router's logit can bring in another expert.
  if (use == MatrixUse::router) {
    return WeightFormat::bf16;
  }
  const bool table = use == MatrixUse::embedding || use == MatrixUse::tied_embedding;
  const bool narrow = model_format == WeightFormat::q4 || is_lattice(model_format);
  return table && narrow ? WeightFormat::q8 : model_format;
}

// Beside routed experts the other matrices are a small part of a model, and some of them are read
// by fused kernels that rotate no input.
constexpr bool takes_lattice(MatrixUse use, bool model_has_experts) {
  return use == MatrixUse::experts || (is_projection(use) && !model_has_experts);
}

}  // namespace sloop
