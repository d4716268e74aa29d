#include "cli/service.h"

#include "cli/console.h"
#include "cli/loading.h"
#include "engine/engine.h"

namespace sloop::cli {

Service::Service(const OpenOptions& open_options, const ServiceOptions& options)
    : opened_(open_model(open_options, TextUse::chat)) {
  const ModelInfo& info = opened_.model().info();
  const server::ApiOptions api_options = {
      .model = {.name = options.served_name.value_or(open_options.model),
                .family = info.family,
                .precision = std::string(name_of(info.format)),
                .parameters = info.parameters,
                .on_gpu = opened_.model().backend().info().kind != "cpu"},
      .default_request_params = options.default_request_params};
  server::check_api_options(api_options, opened_.chat_format());

  ServingOptions serving = options.serving;
  if (options.prefix_cache_mib) {
    serving.prefix_cache_bytes = *options.prefix_cache_mib << 20;
  }
  serving.host_cache_bytes = host_cache_bytes(options.cache, opened_.model().backend().info());
  const MemoryPlan plan = plan_serving(opened_.model(), opened_.options().engine, serving);
  active_limit_ = plan.options.sequences;
  auto store = open_cache_store(options.cache, opened_, serving);
  std::unique_ptr<Engine> engine = load_engine(opened_, plan, serving, std::move(store));
  engine_ = engine.get();
  api_ = std::make_unique<server::Api>(opened_.chat_format(), std::move(engine), api_options);
}

void Service::report_drafts() const {
  if (const DraftCounts drafts = engine_->statistics().drafts; drafts.rounds > 0) {
    write_notice("speculation: " + drafts.describe());
  }
}

}  // namespace sloop::cli
