#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "base/descriptor.h"

namespace sloop::package {

// The folder that a conversion writes to. It must be new, empty, or left by a conversion that was
// stopped. Unless finish() is reached, it is emptied again, and removed if it was new.
class Destination {
 public:
  // Marks the folder as unfinished, and locks it against other conversions.
  explicit Destination(const std::filesystem::path& folder);
  Destination(const Destination&) = delete;
  Destination& operator=(const Destination&) = delete;
  ~Destination();

  void check_space(size_t bytes) const;

  // Where a file lies until finish(), so that nothing takes it for whole.
  [[nodiscard]] std::filesystem::path partial_path(const std::string& name) const;
  // Notes that a file is this conversion's, makes its folder, and returns its partial_path().
  std::filesystem::path claim(const std::string& name);
  // Gives each file its name, the manifest last. They must all be on the disk.
  void finish();

 private:
  // Files come before their folders.
  [[nodiscard]] std::set<std::filesystem::path, std::greater<>> claimed_paths() const;
  void remove_claimed() const;

  std::filesystem::path folder_;
  bool is_new_;
  Descriptor marker_;
  std::set<std::string> claimed_;
  bool finished_ = false;
};

}  // namespace sloop::package
