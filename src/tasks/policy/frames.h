#pragma once

// A camera's frame is bytes, or floats from 0 to 1, with its three channels first or last.

#include <functional>
#include <string>
#include <vector>

#include "models/policy/input.h"
#include "tasks/policy/contract.h"
#include "tasks/policy/observation.h"

namespace sloop {

// As it came, but with its channels last.
Frame read_frame(const Observation& observation, const std::string& key);
// The same in bytes. As in openpi, floats are truncated.
Image read_image(const Observation& observation, const std::string& key);
Image read_image(const Array& array, const std::string& key);

// The contract's cameras as `resize` leaves them, which runs on a thread for each.
std::vector<Frame> read_resized_frames(const Observation& observation, const Contract& contract,
                                       const std::function<Image(Image, size_t camera)>& resize);

// The contract's cameras, for Views of that side. openpi fits them into their squares with Pillow,
// which happens here; LeRobot's way is that of Views itself.
std::vector<Frame> read_square_frames(const Observation& observation, const Contract& contract,
                                      int side);

}  // namespace sloop
