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
  [[nodiscard]] Prompt build(ChatInput input) const;
  // The lengths of the prompt's prefixes at which the next prompt is likeliest to part from it.
  [[nodiscard]] std::vector<int> turn_ends(std::span<const int32_t> prompt,
                                           size_t turns_since_question) const;

 private:
  [[nodiscard]] std::optional<std::string> try_render(const Conversation& conversation) const;
  [[nodiscard]] bool probe_later_instructions() const;
  [[nodiscard]] bool probe_model_opens_reasoning() const;
  [[nodiscard]] std::vector<Effort> probe_efforts() const;
  [[nodiscard]] std::vector<int32_t> probe_turn_mark() const;
  [[nodiscard]] Effort nearest_effort(Effort wanted) const;

  const ChatFormat* format_;
  bool keeps_later_instructions_;  // A system message that is not first is rendered in its place.
  bool model_opens_reasoning_;     // The model thinks, but the template leaves the tag to it.
  std::vector<Effort> efforts_;    // Those that the template accepts, from most to least.
  std::vector<int32_t> turn_mark_;
};

}  // namespace sloop
