#pragma once

// What goes into a package, before any of it is written.

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "weights/package/manifest.h"
#include "weights/package/tensor_log.h"

namespace sloop::package {

// A tensor as a series of units of equal size, such as rows, that are made when they are wanted.
struct PendingTensor {
  std::string name;
  std::string dtype;
  Shape shape;
  size_t units = 0;
  size_t unit_bytes = 0;
  // Many threads may call it at once.
  std::function<void(size_t first, size_t count, std::byte* bytes)> make;

  [[nodiscard]] size_t bytes() const { return units * unit_bytes; }
};

struct Contents {
  Manifest manifest;  // With no files listed yet.
  std::map<std::string, std::string> small_files;
  std::vector<PendingTensor> tensors;
  std::function<void()> drop_pages;  // Of all that the tensors are made from.
};

// The tensors that a model read through `log`, each matrix packed as in the first of `resident`
// that has rows of it, and as they are those that it did not read. The log's source must outlive
// the result.
Contents gather_tensors(const TensorLog& log, std::vector<MatrixSource> resident);

}  // namespace sloop::package
