#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace sloop::hub {

struct Settings {
  std::string endpoint;  // Without a final slash.
  std::filesystem::path cache;
  std::string token;  // Empty: anonymous.
  bool offline = false;
  bool progress_bars = true;
  std::chrono::seconds metadata_timeout{};
  std::chrono::seconds stall_timeout{};  // How long a download may bring nothing.
  // Empty: those of the system.
  std::string certificate_file;
  std::string certificate_folder;

  // Reads the variables of huggingface_hub, with its order of precedence.
  static Settings from_environment();
};

}  // namespace sloop::hub
