#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tasks/policy/observation.h"

namespace sloop {

// Observations on disk: a folder of NPZ files, one such file, or else a JSONL manifest.
//
// A manifest's line is an object that is keyed as the observation is. It holds texts, numbers and
// lists of numbers. A camera's key has the path of a picture, from the manifest's folder.
class ObservationFiles {
 public:
  // Takes at most `most`, evenly spread. Fails if there are none.
  ObservationFiles(const std::filesystem::path& path, size_t most);

  [[nodiscard]] size_t size() const { return entries_.size(); }

  // Reads one, and calls `use` with it. An Error from either names the file or the line.
  void visit(size_t index, std::span<const std::string> image_keys,
             const std::function<void(const Observation&)>& use) const;

 private:
  struct Entry {
    std::filesystem::path file;
    size_t line_number = 0;  // From 1. 0: the file is an NPZ.
    std::string line;
  };

  static std::vector<Entry> list_entries(const std::filesystem::path& path);

  std::vector<Entry> entries_;
};

}  // namespace sloop
