#include "engine/bench.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <deque>
#include <optional>

#include "base/error.h"
#include "engine/cache_sizes.h"
#include "engine/scheduler.h"
#include "engine/stopwatch.h"

namespace sloop {
namespace {

constexpr int kDecodeSteps = 128;
constexpr int kConcurrentPromptTokens = 256;
constexpr int kConcurrentDecodeSteps = 64;
constexpr int kTurnTokens = 100;
// What the turns of a workload cache besides their history.
constexpr int kTurnSnapshots = 4;
constexpr int kTurnPages = 4;
constexpr int kKibi = 1024;

std::string abbreviate(int tokens) {
  return tokens % kKibi == 0 ? fmt::format("{}K", tokens / kKibi) : std::to_string(tokens);
}

BenchWorkload prefill(int tokens) {
  return {.name = "prefill " + abbreviate(tokens), .prompt_tokens = tokens};
}

BenchWorkload decode_at(int tokens) {
  return {.name = "decode @" + abbreviate(tokens),
          .prompt_tokens = tokens,
          .decode_steps = kDecodeSteps};
}

BenchWorkload turn_at(int tokens) {
  return {
      .name = "turn @" + abbreviate(tokens), .prompt_tokens = tokens, .turn_tokens = kTurnTokens};
}

BenchWorkload concurrent(int sequences) {
  return {.name = fmt::format("C{}", sequences),
          .sequences = sequences,
          .prompt_tokens = kConcurrentPromptTokens,
          .decode_steps = kConcurrentDecodeSteps};
}

// The count in text such as "prefill8k", if it begins with `word`.
std::optional<int> count_after(std::string_view word, std::string_view text) {
  constexpr int kMaxCount = 1 << 24;
  if (!text.starts_with(word)) {
    return std::nullopt;
  }
  const int unit = text.ends_with('k') ? kKibi : 1;
  const char* end = text.data() + text.size() - (unit == kKibi ? 1 : 0);
  int count = 0;
  const bool whole = std::from_chars(text.data() + word.size(), end, count).ptr == end;
  return whole && count > 0 && count <= kMaxCount / unit ? std::optional(count * unit)
                                                         : std::nullopt;
}

std::vector<int32_t> random_prompt(int length, int vocabulary, uint64_t seed) {
  std::vector<int32_t> prompt(length);
  for (int index = 0; index < length; ++index) {
    prompt[index] = static_cast<int32_t>(hash_counter(seed, index) % vocabulary);
  }
  return prompt;
}

// Returns tokens per second.
double run_once(Runner& runner, const BenchWorkload& workload,
                const std::function<void()>& before_step) {
  const auto step = [&](RowRole role, std::span<const Feed> feeds) {
    if (before_step) {
      before_step();
    }
    runner.launch(role, feeds);
    return runner.collect();
  };

  std::deque<Sequence> sequences;
  std::vector<int32_t> pending;
  const Stopwatch prompt_time;
  for (int index = 0; index < workload.sequences; ++index) {
    const std::vector<int32_t> prompt =
        random_prompt(workload.prompt_tokens, runner.options().usable_vocabulary, index);
    Sequence& sequence = sequences.emplace_back(runner);
    sequence.start_sampling({.temperature = 0}, prompt);
    for (int left = workload.prompt_tokens; left > 0;) {
      const int count = sequence.chunk_size(left, runner.options().prompt_rows);
      const Feed feed{&sequence, std::span(prompt).last(left).first(count), count == left ? 1 : 0};
      std::ranges::copy(step(RowRole::prompt, {&feed, 1}), std::back_inserter(pending));
      left -= count;
    }
  }
  if (workload.decode_steps == 0) {
    return workload.prompt_tokens / prompt_time.seconds() * workload.sequences;
  }

  std::vector<Feed> feeds;
  for (int index = 0; index < workload.sequences; ++index) {
    feeds.push_back({&sequences[index], std::span(pending).subspan(index, 1), 1});
  }
  const Stopwatch decode_time;
  for (int done = 0; done < workload.decode_steps; ++done) {
    std::ranges::copy(step(RowRole::generated, feeds), pending.begin());
  }
  return workload.decode_steps / decode_time.seconds() * workload.sequences;
}

// A cached conversation, from which each run takes another next turn.
class CachedConversation {
 public:
  CachedConversation(Runner& runner, const BenchWorkload& workload,
                     std::function<void()> before_step)
      : vocabulary_(runner.options().usable_vocabulary),
        turn_tokens_(workload.turn_tokens),
        before_step_(std::move(before_step)),
        scheduler_(
            runner, {}, nullptr, [this] { return time_.seconds(); }, /*most_swapped_bytes=*/0),
        history_(random_prompt(workload.prompt_tokens, vocabulary_, 0)) {
    const std::vector<int32_t> reply = answer(history_, turn_tokens_).tokens;
    history_.insert(history_.end(), reply.begin(), reply.end());
  }

  // Returns new tokens per second.
  double take_turn() {
    std::vector<int32_t> prompt = history_;
    std::ranges::copy(random_prompt(turn_tokens_, vocabulary_, turns_), std::back_inserter(prompt));
    const Event event = answer(std::move(prompt), 1);
    if (event.cached_tokens + kPageTokens < std::ssize(history_)) {
      fail("only {} tokens of a history of {} were cached", event.cached_tokens, history_.size());
    }
    return turn_tokens_ / event.finish.value().first_token_seconds;
  }

 private:
  // The last event, with all the tokens.
  Event answer(std::vector<int32_t> prompt, int max_tokens) {
    scheduler_.submit(
        ++turns_,
        {.prompt = std::move(prompt), .sampling = {.temperature = 0}, .max_tokens = max_tokens},
        time_.seconds());
    while (!scheduler_.idle()) {
      if (before_step_) {
        before_step_();
      }
      if (scheduler_.launch()) {
        scheduler_.collect();
      }
    }
    Event last;
    for (auto& [id, event] : scheduler_.take_events()) {
      event.tokens.insert(event.tokens.begin(), last.tokens.begin(), last.tokens.end());
      last = std::move(event);
    }
    return last;
  }

  int vocabulary_;
  int turn_tokens_;
  std::function<void()> before_step_;
  Stopwatch time_;
  Scheduler scheduler_;
  std::vector<int32_t> history_;
  RequestId turns_ = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

BenchWorkload parse_workload(std::string_view name) {
  std::string plain;
  for (const unsigned char character : name) {
    if (character != ' ' && character != '@') {
      plain += static_cast<char>(std::tolower(character));
    }
  }
  if (const std::optional<int> tokens = count_after("prefill", plain)) {
    return prefill(*tokens);
  }
  if (const std::optional<int> tokens = count_after("decode", plain)) {
    return decode_at(*tokens);
  }
  if (const std::optional<int> tokens = count_after("turn", plain)) {
    return turn_at(*tokens);
  }
  if (const std::optional<int> sequences = count_after("c", plain)) {
    return concurrent(*sequences);
  }
  fail("unknown workload \"{}\"; write it like prefill8K, decode@512, turn@32K or C32", name);
}

std::vector<BenchWorkload> standard_workloads() {
  return {prefill(512),  prefill(8 * kKibi), decode_at(512), decode_at(8 * kKibi),
          concurrent(8), concurrent(32),     concurrent(128)};
}

EngineOptions bench_options(EngineOptions options, std::span<const BenchWorkload> workloads) {
  for (const BenchWorkload& workload : workloads) {
    const int tokens = workload.context_tokens();
    const bool turns = workload.turn_tokens > 0;
    const int pages =
        workload.sequences * divide_up(tokens, kPageTokens) + (turns ? kTurnPages : 0);
    options.context_tokens = std::max(options.context_tokens, tokens);
    options.sequences = std::max(options.sequences, workload.sequences);
    options.snapshots = std::max(options.snapshots, turns ? kTurnSnapshots : 0);
    options.kv_pages = std::max(options.kv_pages, pages);
  }
  return options;
}

BenchResult run_workload(Runner& runner, const BenchWorkload& workload, int runs,
                         const std::function<void()>& before_step) {
  if (runs < 1) {
    fail("a benchmark needs at least one run, not {}", runs);
  }
  std::optional<CachedConversation> conversation;
  if (workload.turn_tokens > 0) {
    conversation.emplace(runner, workload, before_step);
  }
  const auto measure = [&] {
    return conversation ? conversation->take_turn() : run_once(runner, workload, before_step);
  };
  measure();
  BenchResult result;
  for (int run = 0; run < runs; ++run) {
    result.runs.push_back(measure());
  }
  result.tokens_per_second = median(result.runs);

  if (workload.decode_steps > 0) {
    const int middle = workload.prompt_tokens + workload.decode_steps / 2;
    result.step_bytes =
        runner.model().info().step_weight_bytes +
        workload.sequences * step_cache_bytes(runner.model(), runner.options().kv_format, middle);
    result.bytes_per_second =
        static_cast<double>(result.step_bytes) * result.tokens_per_second / workload.sequences;
  }
  return result;
}

}  // namespace sloop
