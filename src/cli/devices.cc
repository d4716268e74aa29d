#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "backends/factory.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace sloop::cli {
namespace {

struct Device {
  DeviceStatus status;
  DeviceInfo info;
};

Device examine(const DeviceStatus& status) {
  if (!status.problem.empty()) {
    return {.status = status};
  }
  try {
    return {.status = status, .info = make_backend({.device = status.device})->info()};
  } catch (const Error& error) {
    return {.status = {.device = status.device, .problem = error.what()}};
  }
}

std::string as_text(const Device& device) {
  const auto& [status, info] = device;
  if (!status.problem.empty()) {
    return fmt::format("{}: not available: {}\n", status.device, status.problem);
  }
  return fmt::format("{}: {} ({})\n  memory: {} free of {}\n  kernels: {}\n", status.device,
                     info.name, info.detail, readable_bytes(static_cast<double>(info.free_bytes)),
                     readable_bytes(static_cast<double>(info.total_bytes)),
                     fmt::join(status.kernel_sets, ", "));
}

nlohmann::ordered_json as_json(const Device& device) {
  const auto& [status, info] = device;
  return {{"device", status.device},
          {"problem", status.problem},
          {"kernel_sets", status.kernel_sets},
          {"name", info.name},
          {"detail", info.detail},
          {"total_bytes", info.total_bytes},
          {"free_bytes", info.free_bytes}};
}

}  // namespace

void devices(bool json) {
  std::string text;
  nlohmann::ordered_json list;
  for (const DeviceStatus& status : list_devices()) {
    const Device device = examine(status);
    text += as_text(device);
    list.push_back(as_json(device));
  }
  write_result(json ? list.dump(2) + '\n' : text);
}

}  // namespace sloop::cli
