#pragma once

#include <cstdint>
#include <span>

#include "ops/sample.h"

namespace sloop::reference {

// The token that a Sample picks from one row of logits, given that row's token counts with its
// drafts, and its mask if it has one.
int32_t sample(std::span<const float> logits, std::span<const uint32_t> token_counts,
               const SampleRow& row, std::span<const uint32_t> mask = {});

}  // namespace sloop::reference
