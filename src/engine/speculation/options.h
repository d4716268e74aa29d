#pragma once

// How speculation is set up, and what it reports.

#include <cstdint>
#include <string>

namespace sloop {

enum class SpeculationMode : uint8_t {
  off,
  automatic,  // Lookup and the model's drafter, each where it is measured to pay.
  lookup,     // This and the rest draft whenever they can.
  mtp,
  dflash,
};

// Which rows of the head MTP reads. See DraftRequest::common_only.
enum class DraftVocabulary : uint8_t { automatic, common, whole };

inline constexpr int kMaxMtpDrafts = 7;
inline constexpr int kMaxSpeculativeRows = 512;

struct SpeculationOptions {
  SpeculationMode mode = SpeculationMode::off;
  int mtp_drafts = 0;  // The most in one round. 0: all that pay if automatic, or else three.
  int rows = 0;        // The most in a step that has drafts. 0: what suits the device.
  DraftVocabulary vocabulary = DraftVocabulary::automatic;  // By each request's latest tokens.
};

// A round is one request's part in a step in which it had drafts.
struct DraftCounts {
  uint64_t rounds = 0;
  uint64_t drafted = 0;
  uint64_t accepted = 0;

  void add_round(int drafts, int accepted_drafts);
  // Both are 0 before the first round.
  [[nodiscard]] double acceptance() const;
  [[nodiscard]] double tokens_per_round() const;
  // Such as "75% of 120 drafts accepted, 3.25 tokens a round".
  [[nodiscard]] std::string describe() const;
};

}  // namespace sloop
