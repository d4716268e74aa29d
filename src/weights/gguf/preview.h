#pragma once

#include <filesystem>
#include <string>

namespace sloop::gguf {

// Looks at the start of a file that is still being downloaded, and fails if that shows an
// architecture, a tensor type or, `with_tokenizer`, a tokenizer that Sloop cannot read. What is not
// a whole GGUF header passes. `origin` names the file in errors.
void preview(const std::filesystem::path& start, const std::string& origin, bool with_tokenizer);

}  // namespace sloop::gguf
