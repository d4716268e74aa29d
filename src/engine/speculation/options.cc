#include "engine/speculation/options.h"

#include <fmt/core.h>

namespace sloop {
namespace {

double ratio(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

void DraftCounts::add_round(int drafts, int accepted_drafts) {
  ++rounds;
  drafted += drafts;
  accepted += accepted_drafts;
}

double DraftCounts::acceptance() const {
  return ratio(accepted, drafted);
}

double DraftCounts::tokens_per_round() const {
  return ratio(rounds + accepted, rounds);
}

std::string DraftCounts::describe() const {
  return fmt::format("{:.0f}% of {} drafts accepted, {:.2f} tokens a round", 100 * acceptance(),
                     drafted, tokens_per_round());
}

}  // namespace sloop
