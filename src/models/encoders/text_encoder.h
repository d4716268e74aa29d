#pragma once

#include <span>

#include "models/encoders/encoder.h"

namespace sloop {

// A network from packed tokens to a vector for each pooled range.
class TextEncoder {
 public:
  struct Traits {
    int width = 0;
    int vocabulary = 0;
    int context_tokens = 0;
  };

  explicit TextEncoder(const Traits& traits) : traits_(traits) {}
  TextEncoder(const TextEncoder&) = delete;
  TextEncoder& operator=(const TextEncoder&) = delete;
  virtual ~TextEncoder() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }

  // Is given the rows of a pair's second text.
  virtual void mark_second_text(std::span<Row> /*rows*/) const {}
  // Returns F32 [outputs, width].
  [[nodiscard]] virtual Tensor forward(const PackedPass& pass, Reduction reduction) const = 0;

 private:
  Traits traits_;
};

}  // namespace sloop
