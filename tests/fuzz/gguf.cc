// Takes a GGUF file through its tokenizer and its settings to a loaded model.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "backends/factory.h"
#include "base/error.h"
#include "models/model.h"
#include "tests/fuzz/scratch_folder.h"
#include "text/tokenizer/tokenizer.h"
#include "weights/checkpoint.h"

namespace sloop::fuzz {
namespace {

void read_text(const std::filesystem::path& path) {
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(path);
  for (const char* name : {"generation_config.json", "chat_template.jinja"}) {
    if (checkpoint->has(name)) {
      static_cast<void>(checkpoint->read(name));
    }
  }
  load_tokenizer(*checkpoint)->encode("ab a <s> 12 é");
}

void load_model(const std::filesystem::path& path) {
  static const auto backend = make_backend({.device = "cpu", .threads = 1});
  Model model(*backend, {.source = path, .drafter = DrafterChoice::automatic});
  model.load(
      {.prompt_rows = 1, .generated_rows = 1, .sequences = 1, .outputs = 1, .context_tokens = 1},
      {});
}

}  // namespace
}  // namespace sloop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = sloop::fuzz;
  const auto path = fuzz::ScratchFolder::instance().write(
      "model.gguf", std::string_view(reinterpret_cast<const char*>(data), size));
  for (const auto stage : {fuzz::read_text, fuzz::load_model}) {
    try {
      stage(path);
    } catch (const sloop::Error&) {
      // A refusal is the right answer to most inputs.
    }
  }
  return 0;
}
