#pragma once

#include <cstddef>
#include <string>

#include "base/text_file.h"

namespace sloop {

// A model's small files, by the names that they have in a Hugging Face folder: config.json,
// tokenizer.json, chat_template.jinja and so on. They need not be files on a disk.
class ModelFiles {
 public:
  ModelFiles() = default;
  ModelFiles(const ModelFiles&) = delete;
  ModelFiles& operator=(const ModelFiles&) = delete;
  virtual ~ModelFiles() = default;

  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  // What errors call the file.
  [[nodiscard]] virtual std::string origin(const std::string& name) const = 0;

  // Fails if the file is absent.
  [[nodiscard]] std::string read(const std::string& name,
                                 size_t max_bytes = kMaxTextFileBytes) const {
    return contents(name, max_bytes);
  }

 private:
  [[nodiscard]] virtual std::string contents(const std::string& name, size_t max_bytes) const = 0;
};

}  // namespace sloop
