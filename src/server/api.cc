#include "server/api.h"

#include <atomic>
#include <utility>

#include "base/memory_limit.h"
#include "base/printable.h"
#include "base/work_queue.h"
#include "server/catalog.h"
#include "server/openai/requests.h"
#include "server/routes.h"
#include "server/served_model.h"

namespace sloop::server {
namespace {

// They parse, render and tokenise. There are several so that a long prompt holds up no short one.
constexpr int kWorkerThreads = 4;
constexpr size_t kMaxWaitingBytes = 8 * kMaxBodyBytes;  // Of bodies that wait for a worker.
// A body is parsed, and then its text is rendered and tokenised or its media are decoded.
constexpr size_t kBytesForBodyByte = 12;
constexpr std::string_view kDefaultsSource = "--default-request-params";

class CallbackResponder final : public Responder {
 public:
  explicit CallbackResponder(std::function<void(Response)> done) : done_(std::move(done)) {}

  [[nodiscard]] bool can_stream() const override { return false; }
  void send(Response response) override { done_(std::move(response)); }
  void begin(Response /*head*/, std::function<void()> /*on_silence*/) override {}
  void write(std::string /*piece*/) override {}
  void end() override {}
  void on_abandoned(std::function<void()> /*cancel*/) override {}

 private:
  std::function<void(Response)> done_;
};

// A base URL with one /v1 too few or too many is the commonest mistake in a client's set-up.
Response no_route(const Request& head) {
  const std::string& path = head.path;
  const char* advice = "";
  if (find_route("/v1" + path) != nullptr) {
    advice = "; the base URL must end in /v1";
  } else if (path.starts_with("/v1/") && find_route(path.substr(3)) != nullptr) {
    advice = "; the base URL must not end in /v1";
  }
  return error_response(head, 404, fmt::format("there is no route {}{}", printable(path), advice));
}

Response wrong_method(const Request& head, const Route& route) {
  const char* allowed = std::holds_alternative<Get>(route.handler) ? "GET, HEAD" : "POST";
  Response response = error_response(
      head, 405, fmt::format("{} takes {}, not {}", route.path, allowed, printable(head.method)));
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace

class Api::Dispatcher {
 public:
  Dispatcher(std::unique_ptr<ServedModel> chat, const ApiOptions& options,
             std::vector<NamedTaskModel> others)
      : defaults_(Field::parse(options.default_request_params, kDefaultsSource)),
        media_access_(options.media_access),
        models_(std::move(chat), std::move(others)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  // The workers use the models, which in turn post to the workers until they go.
  ~Dispatcher() { workers_.stop(); }

  void handle(Request request, const std::shared_ptr<Responder>& responder);
  [[nodiscard]] const Catalog& models() const { return models_; }

 private:
  void enqueue(const Route& route, Request request, const std::shared_ptr<Responder>& responder);
  void answer_post(const Route& route, Request request,
                   const std::shared_ptr<Responder>& responder);
  // What `work` throws is the answer.
  void post(ErrorShape shape, const std::shared_ptr<Responder>& responder,
            std::function<void()> work);
  void refuse(ErrorShape shape, const std::exception& error, Responder& responder);

  Field defaults_;
  MediaAccess media_access_;
  std::atomic<size_t> waiting_bytes_ = 0;
  WorkQueue workers_{kWorkerThreads};
  Catalog models_;
};

void Api::Dispatcher::handle(Request request, const std::shared_ptr<Responder>& responder) {
  const Route* route = find_route(request.path);
  if (route == nullptr) {
    return responder->send(no_route(request));
  }
  const Get* get = std::get_if<Get>(&route->handler);
  if (get != nullptr && (request.method == "GET" || request.method == "HEAD")) {
    responder->send((*get)(request, models_));
  } else if (get == nullptr && request.method == "POST") {
    enqueue(*route, std::move(request), responder);
  } else {
    responder->send(wrong_method(request, *route));
  }
}

void Api::Dispatcher::enqueue(const Route& route, Request request,
                              const std::shared_ptr<Responder>& responder) {
  const ErrorShape shape = error_shape_of(request);
  const size_t size = request.body.size();
  if (waiting_bytes_ + size > kMaxWaitingBytes) {
    const ApiError error(429, "too many large requests are waiting to be read");
    return refuse(shape, error, *responder);
  }
  std::shared_ptr<MemoryClaim> claim;
  try {
    claim = std::make_shared<MemoryClaim>(kBytesForBodyByte * size, "this request");
  } catch (const Error& error) {
    return refuse(shape, ApiError(503, error.what()), *responder);
  }
  waiting_bytes_ += size;
  post(shape, responder,
       [this, &route, size, responder, claim, waiting = std::move(request)]() mutable {
         waiting_bytes_ -= size;
         answer_post(route, std::move(waiting), responder);
       });
}

void Api::Dispatcher::answer_post(const Route& route, Request request,
                                  const std::shared_ptr<Responder>& responder) {
  if (const Upload* upload = std::get_if<Upload>(&route.handler)) {
    return (*upload)(request, models_, responder);
  }
  const CatalogCall call{
      .body = Field::parse(std::move(request.body), "the body"),
      .models = models_,
      .media_access = media_access_,
      .responder = responder,
      .later = std::bind_front(&Dispatcher::post, this, error_shape_of(request), responder)};
  const std::string name = requested_model(call.body);
  if (const CatalogPost* handler = std::get_if<CatalogPost>(&route.handler)) {
    (*handler)(call);
  } else if (route.for_speech != nullptr && models_.means_speech(name)) {
    route.for_speech(call);
  } else {
    std::get<Post>(route.handler)({.body = {call.body, defaults_},
                                   .model = models_.choose_chat(name),
                                   .responder = responder});
  }
}

void Api::Dispatcher::post(ErrorShape shape, const std::shared_ptr<Responder>& responder,
                           std::function<void()> work) {
  workers_.post([this, shape, responder, task = std::move(work)] {
    try {
      task();
    } catch (const std::exception& error) {
      refuse(shape, error, *responder);
    }
  });
}

void Api::Dispatcher::refuse(ErrorShape shape, const std::exception& error, Responder& responder) {
  if (as_api_error(error).is_worth_retrying() && models_.chat() != nullptr) {
    models_.chat()->metrics.count_overload();
  }
  responder.send(shape(error));
}

void check_api_options(const ApiOptions& options, const ChatFormat& format) {
  const Body body = {
      .own = Field::parse(R"({"messages": [{"role": "user", "content": "Hello"}]})", "a sample"),
      .defaults = Field::parse(options.default_request_params, kDefaultsSource)};
  try {
    openai::read_streaming(body);
    openai::read_chat_request(body, {.vocabulary = format.tokenizer().size()});
  } catch (const Error& error) {
    fail("{}: {}", kDefaultsSource, error.what());
  }
}

Api::Api(const ChatFormat* format, std::unique_ptr<Engine> engine, const ApiOptions& options,
         std::vector<NamedTaskModel> others)
    : dispatcher_(std::make_unique<Dispatcher>(
          format == nullptr
              ? nullptr
              : std::make_unique<ServedModel>(*format, std::move(engine), options.model),
          options, std::move(others))) {}

Api::~Api() = default;

void Api::handle(Request request, const std::shared_ptr<Responder>& responder) {
  dispatcher_->handle(std::move(request), responder);
}

void Api::call(Request request, std::function<void(Response)> done) {
  handle(std::move(request), std::make_shared<CallbackResponder>(std::move(done)));
}

bool Api::has_failed() const {
  return dispatcher_->models().health() == Health::failed;
}

void Api::drain() {
  dispatcher_->models().drain();
}

void Api::cancel_all() {
  dispatcher_->models().cancel_all();
}

Response error_response(const Request& head, int status, const std::string& reason) {
  return error_shape_of(head)(ApiError(status, reason));
}

}  // namespace sloop::server
