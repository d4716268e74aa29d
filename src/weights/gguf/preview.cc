#include "weights/gguf/preview.h"

#include "base/error.h"
#include "base/mapped_file.h"
#include "weights/gguf/architecture.h"
#include "weights/gguf/file.h"
#include "weights/gguf/tokenizer.h"

namespace sloop::gguf {

void preview(const std::filesystem::path& start, const std::string& origin, bool with_tokenizer) {
  const MappedFile file(start);
  Header header;
  try {
    header = read_header(file.bytes(), origin);
  } catch (const Error&) {
    return;
  }
  // Later splits hold no settings.
  if (header.metadata.integer("split.no").value_or(0) == 0) {
    find_architecture(header.metadata);
    if (with_tokenizer) {
      tokenizer_json(header.metadata);
    }
  }
  for (const TensorEntry& entry : header.entries) {
    static_cast<void>(entry.known_type());
  }
}

}  // namespace sloop::gguf
