#include "chat/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <functional>

namespace sloop {
namespace {

// Only a string that may hold any text takes both: a letter of no script, and a space.
constexpr std::array<const char*, 2> kFillers = {"\uE000", " "};
// A longer token is in no mask of within().
constexpr int kMostCountedCharacters = 256;

uint32_t bit_of(int32_t token) {
  return 1U << (token % 32);
}

void fill_from(xgrammar::GrammarMatcher& matcher, std::span<uint32_t> mask) {
  auto words = static_cast<int64_t>(mask.size());
  DLTensor tensor = {.data = mask.data(),
                     .device = {kDLCPU, 0},
                     .ndim = 1,
                     .dtype = xgrammar::GetBitmaskDLType(),
                     .shape = &words};
  matcher.FillNextTokenBitmask(&tensor);
}

// Takes back what `accepted` reports.
bool undone(xgrammar::GrammarMatcher& matcher, bool accepted) {
  if (accepted) {
    matcher.Rollback(1);
  }
  return accepted;
}

}  // namespace

TokenShapes::TokenShapes(const std::vector<std::string>& vocabulary) : holding_(kEndMarks.size()) {
  const std::vector<uint32_t> none(xgrammar::GetBitmaskSize(static_cast<int>(vocabulary.size())));
  for (int32_t token = 0; token < std::ssize(vocabulary); ++token) {
    const std::string& text = vocabulary[token];
    const auto characters =
        std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
    if (characters <= kMostCountedCharacters) {
      within_.resize(std::max<size_t>(within_.size(), characters + 1), none);
      within_[characters][token / 32] |= bit_of(token);
    }
    for (size_t mark = 0; mark < kEndMarks.size(); ++mark) {
      if (text.find(kEndMarks[mark]) != std::string::npos) {
        holding_[mark].push_back(token);
      }
    }
  }
  for (size_t characters = 1; characters < within_.size(); ++characters) {
    std::vector<uint32_t>& mask = within_[characters];
    std::ranges::transform(mask, within_[characters - 1], mask.begin(), std::bit_or());
  }
}

Matcher::Matcher(const xgrammar::CompiledGrammar& exact,
                 const std::optional<xgrammar::CompiledGrammar>& uncounted,
                 const TokenShapes& shapes)
    : exact_(exact), uncounted_(uncounted), shapes_(&shapes) {}

void Matcher::fill_mask(std::span<uint32_t> mask) {
  const int room = uncounted_ ? count_room() : 0;
  if (!uncounted_ || room == 0) {
    fill_from(exact_, mask);
    return;
  }
  fill_from(*uncounted_, mask);

  std::vector<int32_t> endings;
  for (const char mark : TokenShapes::kEndMarks) {
    if (undone(*uncounted_, uncounted_->AcceptString(std::string(1, mark) + kFillers[0]))) {
      continue;
    }
    for (const int32_t token : shapes_->holding(mark)) {
      if ((mask[token / 32] & bit_of(token)) != 0) {
        mask[token / 32] &= ~bit_of(token);
        endings.push_back(token);
      }
    }
  }
  std::ranges::transform(mask, shapes_->within(room), mask.begin(), std::bit_and());
  for (const int32_t token : endings) {
    mask[token / 32] |= undone(exact_, exact_.AcceptToken(token)) ? bit_of(token) : 0;
  }
}

bool Matcher::accept(int32_t token) {
  return exact_.AcceptToken(token) && (!uncounted_ || uncounted_->AcceptToken(token));
}

void Matcher::rewind(int tokens) {
  exact_.Rollback(tokens);
  if (uncounted_) {
    uncounted_->Rollback(tokens);
  }
}

// How many more characters the open string takes, as far as that matters. 0 if none is open.
int Matcher::count_room() {
  int room = 0;
  while (room < shapes_->longest() && exact_.AcceptString(kFillers[room % 2])) {
    ++room;
  }
  // A pattern such as \S+ has refused the space, and not for want of room.
  const bool is_pattern = room == 1 && undone(exact_, exact_.AcceptString(kFillers[0]));
  exact_.Rollback(room);
  return is_pattern ? 0 : room;
}

}  // namespace sloop
