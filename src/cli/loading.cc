#include "cli/loading.h"

#include <fmt/core.h>

#include "cli/console.h"
#include "cli/download_display.h"
#include "engine/stopwatch.h"

namespace sloop::cli {

OpenedModel open_model(const OpenOptions& options, TextUse text_use) {
  const auto settings = hub::Settings::from_environment();
  DownloadDisplay display(settings);
  return {options, text_use, settings, display.observer()};
}

std::unique_ptr<Runner> load_model(const OpenedModel& opened, const MemoryPlan& plan) {
  Model& model = opened.model();
  const Stopwatch stopwatch;
  ProgressBar bar;
  auto runner = std::make_unique<Runner>(model, plan, [&](size_t loaded, size_t total) {
    bar.show("loading", static_cast<double>(loaded) / static_cast<double>(total));
  });
  model.backend().synchronize();
  bar.erase();
  write_notice(fmt::format("loaded {} ({}, {}{} weights) on {} in {:.1f} s", opened.options().model,
                           model.info().family, opened.options().random_weights ? "random " : "",
                           name_of(model.info().format), model.backend().info().name,
                           stopwatch.seconds()));
  write_notice("memory: " + plan.describe());
  return runner;
}

std::string_view name_of(WeightFormat format) {
  switch (format) {
    case WeightFormat::q4:
      return "q4";
    case WeightFormat::q8:
      return "q8";
    case WeightFormat::bf16:
      return "bf16";
  }
  return {};
}

std::string_view name_of(KvFormat format) {
  switch (format) {
    case KvFormat::bf16:
      return "bf16";
    case KvFormat::int8:
      return "int8";
  }
  return {};
}

std::string_view name_of(GraphMode mode) {
  switch (mode) {
    case GraphMode::decode:
      return "decode";
    case GraphMode::full:
      return "full";
    case GraphMode::off:
      return "off";
  }
  return {};
}

}  // namespace sloop::cli
