#include "engine/speculation/speculator.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace sloop {
namespace {

constexpr int kUsualMtpDrafts = 3;
// Estimates are rough, so drafts must promise at least this gain in speed.
constexpr double kLeastSpeedUp = 1.02;

int most_model_drafts(const SpeculationOptions& options, const DraftFacts& facts) {
  if (options.mode == SpeculationMode::lookup) {
    return 0;
  }
  int most = kMaxDrafts;
  if (!facts.drafts_in_blocks) {
    const int usual = options.mode == SpeculationMode::automatic ? kMaxMtpDrafts : kUsualMtpDrafts;
    most = options.mtp_drafts > 0 ? options.mtp_drafts : usual;
  }
  return std::min(most, facts.max_drafts);
}

double expected_tokens(const Chances& chances, int drafts) {
  return std::accumulate(chances.begin(), chances.begin() + drafts, 0.0);
}

// A chat template's own few tokens must not count against a text.
bool is_common(std::span<const int32_t> text, int common_tokens) {
  constexpr size_t kRecentTokens = 128;
  constexpr int kMostRareTokens = 8;
  return std::ranges::count_if(text.last(std::min(text.size(), kRecentTokens)), [&](int32_t token) {
           return token >= common_tokens;
         }) <= kMostRareTokens;
}

}  // namespace

Speculator::Speculator(const SpeculationOptions& options, const DraftFacts& facts)
    : options_(options),
      facts_(facts),
      model_drafts_(most_model_drafts(options, facts)),
      costs_(facts.guessed_prices) {}

std::span<const DraftChoice> Speculator::plan(std::span<Job* const> jobs) {
  load_ = {.sequences = static_cast<int>(jobs.size())};
  for (const Job* job : jobs) {
    load_.context_tokens += std::ssize(job->text.tokens());
  }
  choices_.assign(jobs.size(), {});
  if (options_.mode == SpeculationMode::off || jobs.empty() || spare_rows() <= 0) {
    return choices_;
  }
  if (options_.mode != SpeculationMode::automatic) {
    draft_always(jobs);
  } else if (!costs_.needs_plain_step(load_)) {
    draft_what_pays(jobs);
  }
  return choices_;
}

void Speculator::withdraw() {
  std::ranges::fill(choices_, DraftChoice());
}

DraftWork Speculator::work_of(std::span<const DraftChoice> choices) const {
  DraftWork work;
  for (const DraftChoice& choice : choices) {
    work.rows += choice.drafts;
    if (choice.by_model) {
      work.passes = facts_.drafts_in_blocks ? 1 : choice.drafts;
    }
  }
  return work;
}

// The rows are shared out evenly. Where there are too few for that, the oldest requests get them.
void Speculator::draft_always(std::span<Job* const> jobs) {
  int rows = spare_rows();
  int most_room = 0;
  for (const Job* job : jobs) {
    most_room = std::max(most_room, job->text.draft_room());
  }
  const int share = std::min(std::max(rows / load_.sequences, 1), most_room);
  const int depth = std::min(share, model_drafts_);
  for (size_t index = 0; index < jobs.size(); ++index) {
    Job& job = *jobs[index];
    const int room = std::min({job.text.draft_room(), share, rows});
    if (options_.mode == SpeculationMode::lookup) {
      job.drafts.lookup.follow(job.text.tokens());
      choices_[index] = {std::min(room, job.drafts.lookup.match_length())};
    } else if (depth > 0 && depth <= room) {
      choices_[index] = {depth, true};
    }
    rows -= choices_[index].drafts;
  }
}

// Tries each depth of the model's drafter, and keeps the plan with the most tokens for its time.
void Speculator::draft_what_pays(std::span<Job* const> jobs) {
  offers_.clear();
  for (Job* job : jobs) {
    DraftRecord& record = job->drafts;
    record.lookup.follow(job->text.tokens());
    offers_.push_back({job->text.draft_room(), record.lookup.chances(), record.drafter.chances()});
  }
  const DraftPrices prices = costs_.prices(load_.sequences);
  double best_speed = kLeastSpeedUp * load_.sequences;  // Tokens in the time of a plain step.
  for (int depth = 0; depth <= std::min(model_drafts_, spare_rows()); ++depth) {
    // A better plan makes a row's time worth more tokens, which may rule out its weakest drafts.
    for (bool improved = true; improved;) {
      const double tokens = fill_trial(depth, prices.row * best_speed);
      const double speed = tokens / (1 + prices.of(work_of(trial_)));
      improved = speed > best_speed;
      if (improved) {
        best_speed = speed;
        choices_ = trial_;
      }
    }
  }
}

// Gives each request the drafts that earn most beyond what their rows cost, the oldest first.
// Returns the tokens that the step can be expected to give.
double Speculator::fill_trial(int depth, double tokens_for_a_row) {
  trial_.clear();
  int rows = spare_rows();
  double tokens = load_.sequences;
  for (const Offer& offer : offers_) {
    const int room = std::min(offer.room, rows);
    DraftChoice choice;
    while (choice.drafts < room && offer.lookup[choice.drafts] > tokens_for_a_row) {
      ++choice.drafts;
    }
    double expected = expected_tokens(offer.lookup, choice.drafts);
    const double by_model = expected_tokens(offer.model, depth);
    if (depth > 0 && depth <= room &&
        by_model - expected > tokens_for_a_row * (depth - choice.drafts)) {
      choice = {depth, true};
      expected = by_model;
    }
    trial_.push_back(choice);
    rows -= choice.drafts;
    tokens += expected;
  }
  return tokens;
}

void Speculator::add_drafts(Job& job, const DraftChoice& choice, Feed& feed) const {
  if (choice.drafts == 0) {
    return;
  }
  std::array<int32_t, kMaxDrafts> storage{};
  const auto drafts = std::span(storage).first(choice.drafts);
  if (choice.by_model) {
    const bool common = options_.vocabulary == DraftVocabulary::automatic
                            ? is_common(job.text.tokens(), facts_.common_tokens)
                            : options_.vocabulary == DraftVocabulary::common;
    feed.drafter = common ? Drafter::model_among_common_tokens : Drafter::model;
  } else {
    job.drafts.lookup.guess(job.text.tokens(), drafts);
  }
  job.text.add_drafts(drafts, feed);
}

void Speculator::learn_acceptance(Job& job, const Feed& feed, int accepted) {
  if (feed.drafts > 0) {
    job.drafts.counts.add_round(feed.drafts, accepted);
    totals_.add_round(feed.drafts, accepted);
  }
  if (feed.drafter == Drafter::caller) {
    job.drafts.drafter.rest();
  } else {
    job.drafts.drafter.add_round(feed.drafts, accepted);
  }
}

void Speculator::learn_cost(double seconds) {
  if (options_.mode == SpeculationMode::automatic) {
    costs_.observe(load_, work_of(choices_), seconds);
  }
}

}  // namespace sloop
