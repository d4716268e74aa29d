#pragma once

#include <cstdint>

namespace sloop {

// The kind of published checkpoint whose stored types random weights imitate.
enum class RandomMix : uint8_t { bf16, q4_k_m, nvfp4, fp8 };

}  // namespace sloop
