#include "engine/runner.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "models/media_positions.h"
#include "ops/residency/expert_caches.h"

namespace sloop {
namespace {

void check_limit(const char* what, int64_t amount, int limit) {
  if (amount > limit) {
    fail("a step asks for {} {}, and the limit is {}", amount, what, limit);
  }
}

// Loading comes before the caches, since its staging memory is in no plan.
const Model& loaded(Model& model, const BatchLimits& limits, const LoadProgress& progress) {
  model.load(limits, progress);
  return model;
}

// A tower prepares its inputs on the host, whose memory may run out. The other feeds go on.
std::vector<FeedFault> fault_feeds_with_media(std::span<const Feed> feeds) {
  std::vector<FeedFault> faults;
  for (int index = 0; index < std::ssize(feeds); ++index) {
    const Feed& feed = feeds[index];
    const int first = feed.sequence->length();
    const auto is_fed = [&](const MediaSpan& span) {
      return span.end() > first && span.first < first + std::ssize(feed.tokens);
    };
    if (std::ranges::any_of(feed.media, is_fed)) {
      faults.push_back({.feed = index, .error = "the server is out of host memory"});
    }
  }
  return faults;
}

}  // namespace

Runner::Runner(Model& model, const MemoryPlan& plan, const LoadProgress& progress)
    : Executor(plan.options),
      model_(loaded(model, plan.limits(), progress)),
      backend_(model.backend()),
      limits_(plan.limits()),
      media_(model.tower() == nullptr
                 ? nullptr
                 : std::make_unique<MediaRunner>(backend_, *model.tower(), limits_)),
      caches_(model, options()),
      pages_per_sequence_(divide_up(options().context_tokens, kPageTokens)),
      page_table_(backend_, static_cast<size_t>(options().slots()) * pages_per_sequence_),
      listed_pages_(options().slots()),
      sampler_(model, options()),
      step_(backend_, limits_),
      recordings_(backend_, options().graph_mode),
      drafts_(model, options(), caches_.view(), sampler_, recordings_) {
  backend_.reserve_scratch(model.workload(limits_, options().kv_format));
}

void Runner::record_decode_steps() {
  if (options().graph_mode == GraphMode::off) {
    return;
  }
  // Only the tables' sizes matter, since nothing runs.
  StepBuffer::Tables tables;
  for (int size = 1; size <= options().sequences; ++size) {
    tables.rows.emplace_back();
    tables.segments.push_back({.row_count = 1});
    tables.output_rows.emplace_back();
    tables.draws.emplace_back();
    const StepBuffer::Uploaded step = upload(RowRole::generated, tables);
    recordings_.find({step.batch.shape, Stage::forward_and_draw}, work(step, true));
  }
}

void Runner::launch(RowRole role, std::span<const Feed> feeds) {
  check(role, feeds, /*sample=*/true);
  const MediaRows* media = nullptr;
  std::vector<FeedFault> without_media;
  try {
    media = stage_media(feeds);
  } catch (const std::bad_alloc&) {
    without_media = fault_feeds_with_media(feeds);
  }
  const StepBuffer::Tables tables = advance(feeds, /*sample=*/true);
  const StepBuffer::Uploaded step = upload(role, tables);
  launched_draws_ = static_cast<int>(tables.draws.size());
  if (tables.tentative) {
    feeds = drafts_.draft(feeds, tables, step);
    std::ignore = take_faults({});  // A drafter that lacks an expert only drafts badly.
  }
  const bool plain = Sampler::is_plain(feeds);
  run(step, plain, media);
  faults_ = take_faults(feeds);
  std::ranges::move(without_media, std::back_inserter(faults_));
  if (!plain) {
    sampler_.run(feeds, step);
  }
}

std::vector<int32_t> Runner::collect() {
  if (launched_draws_ == 0) {
    backend_.synchronize();
    return {};
  }
  return sampler_.tokens(launched_draws_);
}

std::vector<std::vector<TokenLogprobs>> Runner::collect_logprobs() {
  return sampler_.logprobs();
}

void Runner::commit(std::span<const Feed> feeds, std::span<const int32_t> kept) {
  drafts_.commit(kept);
  for (size_t index = 0; index < feeds.size(); ++index) {
    feeds[index].sequence->retract(1 + feeds[index].drafts - kept[index]);
  }
}

std::vector<float> Runner::logits(RowRole role, std::span<const Feed> feeds) {
  check(role, feeds, /*sample=*/false);
  const MediaRows* media = stage_media(feeds);
  const StepBuffer::Uploaded step = upload(role, advance(feeds, /*sample=*/false));
  run(step, /*draw=*/false, media);
  if (const std::vector<FeedFault> faults = take_faults(feeds); !faults.empty()) {
    throw Error(faults.front().error);
  }
  if (step.batch.shape.outputs == 0) {
    return {};
  }
  return download_tensor(backend_, model_.logits().first_rows(step.batch.shape.outputs));
}

std::optional<ExpertCounts> Runner::expert_counts() const {
  const ExpertCaches* caches = model_.expert_caches();
  return caches == nullptr ? std::nullopt : std::optional(caches->counts());
}

std::vector<FeedFault> Runner::take_faults(std::span<const Feed> feeds) const {
  if (model_.expert_caches() == nullptr) {
    return {};
  }
  const std::map<int, std::string> by_row = model_.expert_caches()->take_faults();
  std::vector<FeedFault> faults;
  for (int feed = 0, first = 0; feed < std::ssize(feeds); ++feed) {
    const int end = first + static_cast<int>(feeds[feed].tokens.size());
    if (const auto found = by_row.lower_bound(first); found != by_row.end() && found->first < end) {
      faults.push_back({feed, found->first - first, found->second});
    }
    first = end;
  }
  return faults;
}

void Runner::check(RowRole role, std::span<const Feed> feeds, bool sample) const {
  if (feeds.empty()) {
    fail("a step has no tokens");
  }
  std::vector<bool> fed(options().slots());
  int64_t rows = 0;
  int64_t outputs = 0;
  int64_t pages = 0;
  for (const Feed& feed : feeds) {
    const int slot = feed.sequence->slot();
    const int64_t count = std::ssize(feed.tokens);
    if (fed[slot]) {
      fail("a step feeds sequence {} twice", slot);
    }
    fed[slot] = true;
    if (count == 0 || feed.outputs < std::ssize(feed.targets) || feed.outputs > count) {
      fail("a step feeds a sequence {} tokens and asks for {} outputs", count, feed.outputs);
    }
    check_tokens(feed.tokens, model_.info().vocabulary);
    check_limit("tokens of context", pool().length(slot) + count, options().context_tokens);
    if (rope_switch() > 0 && !feed.in_long_text) {
      check_limit("tokens of a short text", pool().length(slot) + count, rope_switch());
    }
    if (role == RowRole::generated) {
      check_limit("generated rows of one sequence", count, kMaxGeneratedSegmentRows);
    }
    if (sample) {
      // A draw changes the token counts that the sequence's next draw would read.
      check_limit("draws from one sequence", feed.draws(), 1 + feed.drafts);
    }
    rows += count;
    outputs += feed.outputs;
    pages += pool().pages_wanted(slot, static_cast<int>(count));
  }
  if (has_drafts(feeds)) {
    drafts_.check(role, feeds);
  }
  check_limit("sequences", std::ssize(feeds), limits_.sequences);
  check_limit("rows", rows, role == RowRole::prompt ? limits_.prompt_rows : limits_.generated_rows);
  check_limit("outputs", outputs, limits_.outputs);
  check_limit("more pages of KV", pages, pool().free_pages());
}

void Runner::extend(int slot, int tokens) {
  pool().extend(slot, tokens);
  const std::span<const int32_t> pages = pool().pages(slot);
  std::vector<int32_t>& listed = listed_pages_[slot];
  const size_t same = std::ranges::mismatch(pages, listed).in1 - pages.begin();
  if (same < pages.size()) {
    page_table_.upload(pages.subspan(same), static_cast<size_t>(slot) * pages_per_sequence_ + same);
    listed.assign(pages.begin(), pages.end());
  }
}

const MediaRows* Runner::stage_media(std::span<const Feed> feeds) {
  if (!media_) {
    return nullptr;
  }
  std::vector<MediaWindow> windows;
  for (const Feed& feed : feeds) {
    windows.push_back({feed.media, feed.sequence->length(), static_cast<int>(feed.tokens.size())});
  }
  return media_->stage(windows);
}

StepBuffer::Tables Runner::advance(std::span<const Feed> feeds, bool sample) {
  StepBuffer::Tables tables{.tentative = has_drafts(feeds)};
  std::vector<int32_t> undrawn_rows;
  for (const Feed& feed : feeds) {
    Sequence& sequence = *feed.sequence;
    const auto index = static_cast<int32_t>(tables.segments.size());
    const Segment segment{.first_row = static_cast<int32_t>(tables.rows.size()),
                          .row_count = static_cast<int32_t>(feed.tokens.size()),
                          .sequence = sequence.slot(),
                          .cached_tokens = sequence.length()};
    tables.segments.push_back(segment);
    for (const int32_t token : feed.tokens) {
      tables.rows.push_back({.token = token, .segment = index, .in_long_text = feed.in_long_text});
    }
    place_rows(feed.media, segment.cached_tokens, std::span(tables.rows).last(segment.row_count));
    const int end = segment.first_row + segment.row_count;
    const int first_draw = sample ? end - feed.draws() : end;
    for (int row = end - feed.outputs; row < end; ++row) {
      if (row >= first_draw) {
        tables.output_rows.push_back(row);
        tables.draws.push_back(sequence.next_draw());
        tables.draws.back().drafts = row - first_draw;
      } else {
        undrawn_rows.push_back(row);
      }
    }
    extend(sequence.slot(), segment.row_count);
  }
  caches_.advance_rings(tables.segments);
  tables.output_rows.insert(tables.output_rows.end(), undrawn_rows.begin(), undrawn_rows.end());
  return tables;
}

StepBuffer::Uploaded Runner::upload(RowRole role, const StepBuffer::Tables& tables) {
  StepBuffer::Uploaded step = step_.upload(role, tables);
  step.batch.page_table = page_table_.data();
  step.batch.pages_per_sequence = pages_per_sequence_;
  return step;
}

std::function<void()> Runner::work(const StepBuffer::Uploaded& step, bool draw,
                                   const MediaRows* media) const {
  // A recording may keep this and call it again, so it holds copies.
  return [this, step, draw, media] {
    model_.forward(step.batch, caches_.view(), media);
    if (draw) {
      sampler_.draw(step);
    }
  };
}

void Runner::run(const StepBuffer::Uploaded& step, bool draw, const MediaRows* media) {
  // A recording of this shape would be one of tokens alone.
  if (media != nullptr) {
    return work(step, draw, media)();
  }
  recordings_.run({step.batch.shape, draw ? Stage::forward_and_draw : Stage::forward},
                  work(step, draw));
}

}  // namespace sloop
