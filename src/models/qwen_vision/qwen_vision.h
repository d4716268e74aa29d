#pragma once

#include <memory>

#include "models/tower.h"

namespace sloop {

// The vision tower of Qwen3-VL and of Qwen3.5 and later. Null if the checkpoint leaves it out.
std::unique_ptr<Tower> open_qwen_vision(const TowerSource& source);

}  // namespace sloop
