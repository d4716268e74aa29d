#pragma once

// What a speech model is asked, and what it answers.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/speech/languages.h"

namespace sloop {

struct SpeechHints {
  const Language* language = nullptr;  // Null: the model detects it.
  std::string context;                 // Names and terms that may come up, or earlier text.
  bool translates = false;             // Into English.
  bool timed = false;                  // Short phrases with their times, if the model can.
  float temperature = 0;
  uint64_t seed = 0;
  std::optional<int> max_tokens;  // For each clip.
};

struct Phrase {
  double start = 0;  // Seconds.
  double end = 0;
  std::string text;  // UTF-8.
  std::vector<int32_t> tokens;
};

// Of a clip, or of a whole recording.
struct Transcript {
  // Trims the phrase, and drops it if nothing is left.
  void add(Phrase phrase);
  // Its times count from `start`.
  void append(Transcript later, double start);

  // The phrases, with a space between two unless their script has none.
  [[nodiscard]] std::string text(size_t first_phrase = 0) const;
  [[nodiscard]] std::string subrip() const;
  [[nodiscard]] std::string web_vtt() const;

  const Language* language = nullptr;  // Of the first speech. Null if there was none.
  double seconds = 0;
  std::vector<Phrase> phrases;
  int64_t prompt_tokens = 0;  // With the rows that the sound became.
  int64_t generated_tokens = 0;
};

}  // namespace sloop
