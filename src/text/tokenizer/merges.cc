#include "text/tokenizer/merges.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <map>
#include <queue>
#include <span>

namespace sloop {
namespace {

constexpr size_t kMaxShortWord = 32;
constexpr Merges::Rule kNoRule = {std::numeric_limits<uint32_t>::max(), 0};

// Looks through all pairs for each merge, which for an ordinary word beats any bookkeeping.
// Returns the new length.
size_t merge_short_word(const Merges& merges, std::span<int32_t> word) {
  std::array<Merges::Rule, kMaxShortWord> rules;  // For a token and the next.
  size_t size = word.size();
  const auto look_up = [&](size_t index) {
    rules[index] =
        index + 1 < size ? merges.find(word[index], word[index + 1]).value_or(kNoRule) : kNoRule;
  };
  for (size_t index = 0; index < size; ++index) {
    look_up(index);
  }

  while (size > 1) {
    const size_t best =
        std::ranges::min_element(rules.begin(), rules.begin() + size, {}, &Merges::Rule::rank) -
        rules.begin();
    if (rules[best].rank == kNoRule.rank) {
      break;
    }
    word[best] = rules[best].result;
    --size;
    for (size_t index = best + 1; index < size; ++index) {
      word[index] = word[index + 1];
      rules[index] = rules[index + 1];
    }
    look_up(best);
    if (best > 0) {
      look_up(best - 1);
    }
  }
  return size;
}

struct Candidate {
  uint32_t rank;
  int32_t position;

  auto operator<=>(const Candidate&) const = default;
};

// A priority queue for which a candidate costs the same in a word of any length: it keeps a list
// for each rank, and works through one list at a time. A merge nearly always makes pairs that rank
// later than itself; a small heap takes the exceptions.
class CandidateQueue {
 public:
  void push(Candidate candidate) {
    if (started_ && candidate.rank <= rank_) {
      urgent_.push(candidate);
    } else {
      later_[candidate.rank].push_back(candidate.position);
    }
  }

  std::optional<Candidate> pop() {
    if (!urgent_.empty() &&
        (positions_.empty() || urgent_.top() < Candidate{rank_, positions_.back()})) {
      const Candidate candidate = urgent_.top();
      urgent_.pop();
      return candidate;
    }
    if (positions_.empty()) {
      if (later_.empty()) {
        return std::nullopt;
      }
      start_next_rank();
    }
    const Candidate candidate = {rank_, positions_.back()};
    positions_.pop_back();
    return candidate;
  }

 private:
  void start_next_rank() {
    auto entry = later_.extract(later_.begin());
    started_ = true;
    rank_ = entry.key();
    positions_ = std::move(entry.mapped());
    if (!std::ranges::is_sorted(positions_)) {
      std::ranges::stable_sort(positions_);
    }
    std::ranges::reverse(positions_);
  }

  bool started_ = false;
  uint32_t rank_ = 0;
  std::vector<int32_t> positions_;  // Of rank_, the leftmost last.
  std::map<uint32_t, std::vector<int32_t>> later_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> urgent_;
};

// Keeps the tokens in a linked list. Returns the new length.
size_t merge_long_word(const Merges& merges, std::span<int32_t> word) {
  constexpr int32_t kGone = -1;
  struct Link {
    int32_t previous;
    int32_t next;
  };
  const auto size = static_cast<int32_t>(word.size());
  std::vector<Link> links(size);
  CandidateQueue queue;

  const auto rule_at = [&](int32_t position) {
    const bool paired = position >= 0 && word[position] != kGone && links[position].next < size;
    return paired ? merges.find(word[position], word[links[position].next]) : std::nullopt;
  };
  const auto offer = [&](int32_t position) {
    if (const auto rule = rule_at(position)) {
      queue.push({rule->rank, position});
    }
  };

  for (int32_t position = 0; position < size; ++position) {
    links[position] = {position - 1, position + 1};
    offer(position);
  }
  while (const auto candidate = queue.pop()) {
    const int32_t position = candidate->position;
    const auto rule = rule_at(position);
    if (!rule || rule->rank != candidate->rank) {
      continue;  // An earlier merge took one of the two.
    }
    Link& link = links[position];
    word[position] = rule->result;
    word[link.next] = kGone;
    link.next = links[link.next].next;
    if (link.next < size) {
      links[link.next].previous = position;
    }
    offer(link.previous);
    offer(position);
  }
  return std::remove(word.begin(), word.end(), kGone) - word.begin();
}

}  // namespace

void Merges::apply(std::vector<int32_t>& tokens, size_t begin) const {
  const std::span<int32_t> word = std::span(tokens).subspan(begin);
  tokens.resize(begin + (word.size() <= kMaxShortWord ? merge_short_word(*this, word)
                                                      : merge_long_word(*this, word)));
}

}  // namespace sloop
