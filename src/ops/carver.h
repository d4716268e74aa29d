#pragma once

#include <cstddef>

#include "base/tensor.h"

namespace sloop {

// Cuts scratch memory into arrays, each on a 256-byte boundary. Given no memory, it hands out null
// pointers and only measures.
class Carver {
 public:
  explicit Carver(std::byte* memory) : memory_(memory) {}

  template <typename Element>
  Element* array(size_t count) {
    std::byte* start = memory_ == nullptr ? nullptr : memory_ + bytes_;
    bytes_ += round_up(count * sizeof(Element), 256);
    return reinterpret_cast<Element*>(start);
  }

  // Its rows are padded as those of a DeviceTensor are.
  Tensor tensor(ScalarType type, int rows, int columns) {
    const int64_t stride = round_up(columns, 64);
    return {.data = array<std::byte>(rows * stride * scalar_bytes(type)),
            .type = type,
            .rows = rows,
            .columns = columns,
            .stride = stride};
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  size_t bytes_ = 0;
};

}  // namespace sloop
