#include "models/pi05/weights.h"

#include <utility>

#include "weights/random_weights.h"
#include "weights/safetensors_weights.h"

namespace sloop {

Pi05Weights Pi05Weights::open(const std::filesystem::path& folder) {
  auto source = std::make_unique<SafetensorsWeights>(folder);
  return {.shape = Pi05Shape(source->tensors()), .source = std::move(source)};
}

Pi05Weights Pi05Weights::random() {
  return {.source = std::make_unique<RandomWeights>(), .is_random = true};
}

}  // namespace sloop
