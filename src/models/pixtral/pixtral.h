#pragma once

#include <memory>

#include "models/tower.h"

namespace sloop {

// The vision tower of Mistral 3 and Nemotron-3.5-Embed. Null if the checkpoint leaves it out.
std::unique_ptr<Tower> open_pixtral(const TowerSource& source);

}  // namespace sloop
