#pragma once

#include "engine/speculation/round_costs.h"

namespace sloop {

// What planning must know of an Executor's device, and of its model's drafter.
struct DraftFacts {
  DraftPrices guessed_prices;
  int max_drafts = 0;             // 0: it has no drafter.
  bool drafts_in_blocks = false;  // One pass gives all of a round's drafts.
  int common_tokens = 0;          // As in DrafterInfo.
};

}  // namespace sloop
