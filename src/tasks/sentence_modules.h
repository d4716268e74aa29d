#pragma once

// The files in which sentence-transformers says how to use a model.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/model_files.h"

namespace sloop {

struct SentenceModule {
  std::string type;  // Without its package, such as "Pooling".
  std::string folder;
};

// Empty without a modules.json.
std::vector<SentenceModule> list_sentence_modules(const ModelFiles& files);

enum class Pooling : uint8_t { first, last, mean, max, sum_over_root_of_count };

struct EmbeddingSettings {
  Pooling pooling = Pooling::mean;
  bool pools_prompt = true;
  bool normalizes = true;
  bool lowers_case = false;
  int context_tokens = 0;                      // 0: not stated.
  std::map<std::string, std::string> prompts;  // By name.
  std::string default_prompt;
};

// Puts what the files state over a family's usual settings. Fails for a module that would change
// the vectors and that Sloop lacks.
EmbeddingSettings read_embedding_settings(const ModelFiles& files, EmbeddingSettings usual);

}  // namespace sloop
