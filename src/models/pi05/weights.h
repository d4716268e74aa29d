#pragma once

#include <filesystem>
#include <memory>

#include "models/pi05/shape.h"
#include "weights/weight_source.h"

namespace sloop {

struct Pi05Weights {
  static Pi05Weights open(const std::filesystem::path& folder);
  // In the published shape.
  static Pi05Weights random();

  Pi05Shape shape;
  std::unique_ptr<const WeightSource> source;
  bool is_random = false;
};

}  // namespace sloop
