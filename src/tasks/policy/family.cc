#include "tasks/policy/family.h"

#include "base/error.h"
#include "tasks/policy/prompt.h"

namespace sloop {

std::filesystem::path PolicySource::fetch_weights() const {
  return options.fetch(options.model, {.weights = true});
}

std::filesystem::path PolicySource::find_tokenizer(const std::string& trained_with) const {
  if (!options.tokenizer.empty()) {
    return options.fetch(options.tokenizer, {.text = true});
  }
  if (folder.empty() || has_tokenizer(folder)) {
    return folder;
  }
  try {
    return options.fetch(trained_with, {.text = true});
  } catch (const Error& error) {
    fail("the checkpoint has no tokenizer, so name the one from training with --tokenizer: {}",
         error.what());
  }
}

}  // namespace sloop
