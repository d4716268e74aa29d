#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "models/model.h"

namespace sloop {

// How a checkpoint stores the matrices that its model uses. Those of a drafter do not count.
struct StoredWeights {
  std::map<std::string, int64_t> type_weights;  // How many weights each type holds.
  double bits_per_weight = 0;
};

// Reads only headers. The model's weights must not be random.
StoredWeights stored_weights(const Model& model);

}  // namespace sloop
