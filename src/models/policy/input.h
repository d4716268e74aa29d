#pragma once

// What the network of any robot policy takes and gives.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "media/image.h"
#include "models/policy/flow.h"

namespace sloop {

// A camera's picture, [height, width, channel]: bytes, or floats from 0 to 1. The network applies
// its own mean and deviation. One that has Views also takes a frame of any size.
struct Frame {
  ImageSize size;
  std::variant<std::vector<uint8_t>, std::vector<float>> values;
};

struct NetworkInput {
  std::vector<Frame> frames;
  std::vector<int32_t> tokens;
  std::vector<double> state;  // Normalised, without padding. Unread where the tokens hold it.
  std::vector<float> start;   // A whole chunk of noise, or else a warm start. Only for a flow.
  bool is_warm = false;
  std::optional<Guidance> guidance;  // Not with a warm start.
};

struct NetworkOutput {
  std::vector<float> normalized;  // A whole chunk, with any padding.
  // Only where the network writes its actions as text.
  std::vector<int32_t> tokens;
  double prefix_seconds = 0;             // Before the step that writes the first of them.
  std::optional<std::string> reasoning;  // Of a network that writes some first. It is UTF-8.
};

}  // namespace sloop
