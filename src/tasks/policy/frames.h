#pragma once

#include <span>
#include <string>

#include "tasks/policy/contract.h"
#include "tasks/policy/observation.h"

namespace sloop {

// Fits a camera's frame into a square of [side, side, channel], from -1 to 1, as training did. The
// frame is bytes, or floats from 0 to 1, with its three channels first or last.
void letterbox(const Observation& observation, const std::string& key, Conventions conventions,
               int side, std::span<float> square);

}  // namespace sloop
