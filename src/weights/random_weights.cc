#include "weights/random_weights.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace sloop {
namespace {

uint64_t seed_of(const std::string& name) {
  uint64_t seed = 0;
  for (const unsigned char character : name) {
    seed = hash_counter(seed, character);
  }
  return seed;
}

}  // namespace

MatrixPart RandomWeights::matrix(const std::string& name, int rows, int columns) const {
  // Outputs are then as large as inputs, so activations stay moderate at any depth.
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  return {.rows = rows, .seed = seed_of(name), .deviation = deviation};
}

std::vector<float> RandomWeights::values(const std::string& name, const Shape& shape,
                                         Distribution random) const {
  const int64_t count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const uint64_t seed = seed_of(name);
  std::vector<float> values(count);
  for (int64_t index = 0; index < count; ++index) {
    values[index] = random.mean + random_weight(seed, random.deviation, index);
  }
  return values;
}

}  // namespace sloop
