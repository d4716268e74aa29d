#pragma once

#include <span>
#include <vector>

#include "engine/job.h"
#include "engine/speculation/draft_facts.h"
#include "engine/speculation/options.h"
#include "engine/speculation/round_costs.h"

namespace sloop {

// One request's part in a decode step.
struct DraftChoice {
  int drafts = 0;
  bool by_model = false;  // Or else by lookup.
};

// Decides which requests get drafts, from which drafter and how many. It sees no device, and no
// choice of its own can change a token. docs/speculation.md gives the rules.
class Speculator {
 public:
  // `options` are those of a MemoryPlan.
  Speculator(const SpeculationOptions& options, const DraftFacts& facts);

  // A choice for each job of the next decode step. Those by the model have equal drafts.
  std::span<const DraftChoice> plan(std::span<Job* const> jobs);
  // Takes the drafts out of those choices.
  void withdraw();
  // Adds the chosen drafts to a feed of the job's pending token.
  void add_drafts(Job& job, const DraftChoice& choice, Feed& feed) const;

  // After the step: for each job, and then once.
  void learn_acceptance(Job& job, const Feed& feed, int accepted);
  void learn_cost(double seconds);

  [[nodiscard]] const DraftCounts& totals() const { return totals_; }

 private:
  struct Offer {
    int room = 0;  // The most drafts that the request could use.
    Chances lookup{};
    Chances model{};
  };

  [[nodiscard]] int spare_rows() const { return options_.rows - load_.sequences; }
  [[nodiscard]] DraftWork work_of(std::span<const DraftChoice> choices) const;
  void draft_always(std::span<Job* const> jobs);
  void draft_what_pays(std::span<Job* const> jobs);
  double fill_trial(int depth, double tokens_for_a_row);

  SpeculationOptions options_;
  DraftFacts facts_;
  int model_drafts_;  // The most.
  RoundCosts costs_;
  DraftCounts totals_;

  // Of the last plan.
  StepLoad load_;
  std::vector<DraftChoice> choices_;
  std::vector<Offer> offers_;
  std::vector<DraftChoice> trial_;
};

}  // namespace sloop
