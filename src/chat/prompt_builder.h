#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/chat_format.h"
#include "chat/completion.h"

namespace sloop {

// A template drops the reasoning of these turns when the user speaks again.
size_t count_turns_since_question(const Conversation& conversation);

// Fits what clients send to what a checkpoint's template accepts. It learns the template's habits
// by rendering small conversations, so it knows no model by name.
class PromptBuilder {
 public:
  // The format must outlive the builder.
  explicit PromptBuilder(const ChatFormat& format);

  [[nodiscard]] Abilities abilities() const;
  [[nodiscard]] const CallMarkup& call_markup() const { return *calls_.markup; }
  [[nodiscard]] Prompt build(ChatInput input) const;
  // The lengths of the prompt's prefixes at which the next prompt is likeliest to part from it.
  [[nodiscard]] std::vector<int> turn_ends(std::span<const int32_t> prompt,
                                           size_t turns_since_question) const;

 private:
  struct Calls {
    const CallMarkup* markup;
    bool is_spelled;  // The template has no place for calls.
  };

  [[nodiscard]] Calls probe_calls() const;
  [[nodiscard]] std::optional<std::string> try_render(const Conversation& conversation) const;
  [[nodiscard]] bool probe_later_instructions() const;
  [[nodiscard]] bool probe_thinks(Thinking thinking) const;
  [[nodiscard]] std::vector<Effort> probe_efforts() const;
  [[nodiscard]] std::vector<int32_t> probe_turn_mark() const;
  [[nodiscard]] Effort nearest_effort(Effort wanted) const;

  const ChatFormat* format_;
  bool keeps_later_instructions_;  // A system message that is not first is rendered in its place.
  bool thinks_when_asked_;
  bool thinks_by_default_;
  Calls calls_;
  std::vector<Effort> efforts_;  // Those that the template accepts, from most to least.
  std::vector<int32_t> turn_mark_;
};

}  // namespace sloop
