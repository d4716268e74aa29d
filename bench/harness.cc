#include "bench/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include "backends/factory.h"

namespace sloop::bench {

std::unique_ptr<Backend> open_backend(int argument_count, char** arguments) {
  auto backend = make_backend({.device = argument_count > 1 ? arguments[1] : "auto",
                               .kernels = argument_count > 2 ? arguments[2] : ""});
  const DeviceInfo info = backend->info();
  fmt::print("{} ({}); random data\n", info.name, info.detail);
  return backend;
}

double time_calls(Backend& backend, int calls, const std::function<void(int)>& op) {
  const Recording recording = backend.record([&] {
    for (int index = 0; index < calls; ++index) {
      op(index);
    }
  });
  const auto time_replays = [&](int replays) {
    backend.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int replay = 0; replay < replays; ++replay) {
      recording();
    }
    backend.synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  constexpr double kSecondsPerTrial = 0.005;
  time_replays(1);
  const int replays = static_cast<int>(kSecondsPerTrial / time_replays(1)) + 1;
  std::array<double, 5> trials{};
  std::ranges::generate(trials, [&] { return time_replays(replays); });
  std::ranges::sort(trials);
  return trials[trials.size() / 2] / replays / calls;
}

void report(std::string_view name, double seconds, double bytes, double operations) {
  fmt::print("{:<48} {:>10.1f} us {:>8.1f} GB/s {:>8.2f} TFLOP/s\n", name, seconds * 1e6,
             bytes / seconds * 1e-9, operations / seconds * 1e-12);
  std::fflush(stdout);
}

}  // namespace sloop::bench
