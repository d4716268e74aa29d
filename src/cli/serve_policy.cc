#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/error.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/serve.h"
#include "cli/task_loading.h"
#include "engine/stopwatch.h"
#include "server/openpi/dialogue.h"

namespace sloop::cli {
namespace {

PromptWriter open_prompt_writer(const OpenOptions& options, const std::filesystem::path& folder,
                                const Contract& contract) {
  if (!options.tokenizer.empty()) {
    return PromptWriter(fetch_parts(options.tokenizer, {.text = true}));
  }
  if (PromptWriter::is_in(folder)) {
    return PromptWriter(folder);
  }
  try {
    return PromptWriter(fetch_parts(contract.tokenizer, {.text = true}));
  } catch (const Error& error) {
    fail("the checkpoint has no tokenizer, so name PaliGemma's with --tokenizer: {}", error.what());
  }
}

std::unique_ptr<Policy> start_policy(const OpenOptions& options, const ContractOptions& stated) {
  if (options.random_weights) {
    fail("a policy takes its sizes from its weights, so --random-weights cannot make them up");
  }
  // The weights may take long to come, so first see that they will be of use.
  std::filesystem::path folder = fetch_parts(options.model, {.text = true});
  Contract contract = resolve_contract(folder, stated);
  PromptWriter prompts = open_prompt_writer(options, folder, contract);
  folder = fetch_parts(options.model, {.weights = true});

  const Stopwatch stopwatch;
  auto policy = std::make_unique<Policy>(make_backend(options.backend), folder, options.format,
                                         std::move(contract), std::move(prompts));
  check_task_memory(options.backend, policy->runner().bytes());
  ProgressBar bar;
  policy->load(loading_progress(bar));
  bar.erase();
  write_notice(fmt::format("loaded {} on the {} in {:.1f} s; it takes {}", options.model,
                           policy->on_gpu() ? "GPU" : "CPU", stopwatch.seconds(),
                           readable_bytes(static_cast<double>(policy->runner().bytes()))));
  write_notice("statistics: " + policy->contract().statistics_origin);
  write_notice("contract: " + server::openpi::describe(*policy).dump(
                                  -1, ' ', false, nlohmann::json::error_handler_t::replace));
  return policy;
}

server::Response plain_response(int status, const std::string& line) {
  return {.status = status, .content_type = "text/plain; charset=utf-8", .body = line + "\n"};
}

server::Admission admit_robot(const server::Request& head, const server::AccessRules& rules,
                              server::WebSocketServer& sockets) {
  if (head.path == "/healthz" || head.path == "/health") {
    return {.answer = plain_response(200, "OK")};
  }
  // Here every path leads to the policy, even one that the HTTP API leaves open.
  if (const auto error =
          server::check_access(rules, {.path = "/policy", .headers = head.headers})) {
    return {.answer = plain_response(error->status, error->what())};
  }
  if (lower_case(head.header("upgrade")) != "websocket") {
    return {.answer = plain_response(426, "a robot policy speaks OpenPI's protocol over WebSocket"),
            .headers = {{"Upgrade", "websocket"}}};
  }
  if (sockets.is_full()) {
    return {.answer = plain_response(
                503, fmt::format("all {} connections are in use", server::kMaxWebSockets))};
  }
  return {.take_over = std::bind_front(&server::WebSocketServer::adopt, &sockets)};
}

}  // namespace

void serve_policy(const OpenOptions& open_options, const ServeOptions& options,
                  server::HttpServer& http, const server::AccessRules& rules) {
  const std::unique_ptr<Policy> policy = start_policy(open_options, options.contract);
  server::WebSocketServer sockets([&] { return server::openpi::open_dialogue(*policy); },
                                  std::chrono::seconds(options.client_timeout_seconds));
  const server::HttpHandlers handlers{
      .admit = [&](const server::Request& head) { return admit_robot(head, rules, sockets); },
      .refuse = [](const server::Request& /*head*/, int status,
                   const std::string& reason) { return plain_response(status, reason); }};
  http.serve(handlers, [&] {
    const AwaitedStop stop;
    announce(http, rules);
    std::ignore = stop.wait();
  });
}

}  // namespace sloop::cli
