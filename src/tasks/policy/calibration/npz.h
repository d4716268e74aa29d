#pragma once

#include <string>
#include <string_view>

#include "tasks/policy/calibration/saved_observation.h"

namespace sloop {

inline constexpr size_t kMostNpzArrays = 256;

// Adds the arrays of what numpy.savez() or savez_compressed() wrote, each under its name. Pickled
// objects are never read. `origin` names the bytes in errors.
void read_npz(std::string_view bytes, const std::string& origin, SavedObservation& observation);

}  // namespace sloop
